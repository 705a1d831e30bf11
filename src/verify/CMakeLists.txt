keel_layer(verify
  SOURCES difference.cpp kernel_checker.cpp kernel_oracle.cpp trace.cpp verify.cpp
  USES keel_passes keel_runtime)
