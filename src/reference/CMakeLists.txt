keel_layer(reference SOURCES arithmetic.cpp evaluate.cpp fold.cpp movement.cpp selection.cpp USES keel_ir)
