keel_layer(piecewise
  SOURCES body.cpp compile_piece.cpp datum.cpp interpreter.cpp kept_memory.cpp nested_nodes.cpp piece.cpp runner.cpp
          sequences.cpp workspace.cpp
  USES keel_onnx keel_runtime
  EFFORT cold)
