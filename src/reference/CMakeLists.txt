keel_layer(reference EFFORT kernels
  SOURCES arithmetic.cpp evaluate.cpp fold.cpp folding_limit.cpp movement.cpp multiply.cpp selection.cpp USES keel_ir)
