keel_layer(tuning
  SOURCES
    tactic_search.cpp
    output_check.cpp
    profiles.cpp
    recorded_kernel.cpp
    segment_replay.cpp
    trial.cpp
    tuner.cpp
    workspace_report.cpp
  USES keel_runtime)
