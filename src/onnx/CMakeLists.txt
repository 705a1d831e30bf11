include(${PROJECT_SOURCE_DIR}/cmake/Re2.cmake)

keel_layer(onnx
  SOURCES
    constant_reader.cpp
    declared_items.cpp
    declared_parts.cpp
    import.cpp
    item.cpp
    metadata.cpp
    model_reader.cpp
    model_size.cpp
    node_context.cpp
    node_order.cpp
    old_opsets.cpp
    other_formats.cpp
    packed_sequence.cpp
    random_seed.cpp
    rank_guesser.cpp
    registry.cpp
    scope.cpp
    strings.cpp
    tensor_reader.cpp
    text_movement.cpp
    wire.cpp
  USES keel_reference)

add_library(keel_onnx_operators OBJECT
  operators/activation.cpp
  operators/attending.cpp
  operators/attention.cpp
  operators/coded_types.cpp
  operators/contrib_attention.cpp
  operators/contrib_host.cpp
  operators/contrib_quantised.cpp
  operators/contrib_tensors.cpp
  operators/control_flow.cpp
  operators/convolution.cpp
  operators/creation.cpp
  operators/einsum.cpp
  operators/elementwise.cpp
  operators/experimental.cpp
  operators/experts.cpp
  operators/forest.cpp
  operators/fourier.cpp
  operators/fused.cpp
  operators/gguf.cpp
  operators/group_query_attention.cpp
  operators/hyper_connections.cpp
  operators/indexing.cpp
  operators/interpolation.cpp
  operators/item_loop.cpp
  operators/joining.cpp
  operators/linear_attention.cpp
  operators/loss.cpp
  operators/matrix.cpp
  operators/ml_features.cpp
  operators/ml_linear.cpp
  operators/ml_trees.cpp
  operators/ml_values.cpp
  operators/n_grams.cpp
  operators/named_activation.cpp
  operators/nested.cpp
  operators/normalisation.cpp
  operators/optimisers.cpp
  operators/packing.cpp
  operators/pooling.cpp
  operators/quantisation.cpp
  operators/quantised_values.cpp
  operators/random.cpp
  operators/recurrent.cpp
  operators/reduction.cpp
  operators/reshaping.cpp
  operators/resize.cpp
  operators/sampling.cpp
  operators/selecting.cpp
  operators/selection.cpp
  operators/sequence.cpp
  operators/signal.cpp
  operators/slicing.cpp
  operators/sliding_window.cpp
  operators/text.cpp
  operators/text_values.cpp
  operators/unique.cpp)
target_link_libraries(keel_onnx_operators PRIVATE keel_reference keel_re2)
target_link_libraries(keel_onnx PRIVATE keel_re2)
keel_effort(keel_onnx_operators cold)
target_sources(keel_onnx PRIVATE $<TARGET_OBJECTS:keel_onnx_operators>)
