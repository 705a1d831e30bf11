keel_layer(tuning
  SOURCES
    body_choice.cpp
    output_check.cpp
    profiles.cpp
    recorded_kernel.cpp
    related_steps.cpp
    segment_replay.cpp
    tactic_search.cpp
    trial.cpp
    tuner.cpp
    workspace_report.cpp
  USES keel_runtime)
