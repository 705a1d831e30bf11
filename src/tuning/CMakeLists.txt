keel_layer(tuning
  SOURCES
    contest.cpp
    output_check.cpp
    profiles.cpp
    recorded_kernel.cpp
    rehearsal.cpp
    trial.cpp
    tuner.cpp
    workspace_report.cpp
  USES keel_runtime)
