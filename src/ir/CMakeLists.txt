keel_layer(ir
  SOURCES
    attention.cpp
    build_arithmetic.cpp
    build_movement.cpp
    builder.cpp
    cached_attention.cpp
    composite.cpp
    decompose.cpp
    expert_product.cpp
    graph.cpp
    ops.cpp
    packed_weights.cpp
    simplify.cpp
    text.cpp
    verify.cpp
    view.cpp
  USES keel_shape)
