keel_layer(doctor EFFORT client
  SOURCES chain.cpp checkup.cpp driver_probe.cpp libraries.cpp waiting.cpp waiting_findings.cpp watch.cpp watch_report.cpp
  USES keel_diagnose keel_gpu_code keelrt)
