include(${PROJECT_SOURCE_DIR}/cmake/Re2.cmake)

keel_layer(onnx
  SOURCES
    format/constant_reader.cpp
    format/declared_parts.cpp
    format/metadata.cpp
    format/model_reader.cpp
    format/model_size.cpp
    format/model_writer.cpp
    format/node_order.cpp
    format/other_formats.cpp
    format/random_seed.cpp
    format/strings.cpp
    format/tensor_reader.cpp
    format/wire.cpp
    import/call_journal.cpp
    import/callbacks.cpp
    import/custom_operators.cpp
    import/declared_items.cpp
    import/import.cpp
    import/item.cpp
    import/lower_callback.cpp
    import/node_context.cpp
    import/old_opsets.cpp
    import/packed_sequence.cpp
    import/rank_guesser.cpp
    import/registry.cpp
    import/scope.cpp
    import/text_movement.cpp
  USES keel_reference)

# Runs look up every string here, so even a debug build optimises it.
set_source_files_properties(format/strings.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-isystem${KEELRT_BOOST_INCLUDE}" SKIP_PRECOMPILE_HEADERS ON)

add_library(keel_onnx_operators OBJECT
  operators/attention/attending.cpp
  operators/attention/attention.cpp
  operators/attention/cached_step.cpp
  operators/attention/contrib_attention.cpp
  operators/attention/group_query_attention.cpp
  operators/attention/linear_attention.cpp
  operators/attention/multi_head.cpp
  operators/attention/search_caches.cpp
  operators/control/control_flow.cpp
  operators/control/item_loop.cpp
  operators/control/nested.cpp
  operators/control/sequence.cpp
  operators/math/einsum.cpp
  operators/math/elementwise.cpp
  operators/math/fourier.cpp
  operators/math/loss.cpp
  operators/math/matrix.cpp
  operators/math/optimisers.cpp
  operators/math/random.cpp
  operators/math/reduction.cpp
  operators/math/signal.cpp
  operators/ml/forest.cpp
  operators/ml/ml_features.cpp
  operators/ml/ml_linear.cpp
  operators/ml/ml_trees.cpp
  operators/ml/ml_values.cpp
  operators/nn/activation.cpp
  operators/nn/convolution.cpp
  operators/nn/experimental.cpp
  operators/nn/experts.cpp
  operators/nn/float4_experts.cpp
  operators/nn/fused.cpp
  operators/nn/hyper_connections.cpp
  operators/nn/interpolation.cpp
  operators/nn/named_activation.cpp
  operators/nn/normalisation.cpp
  operators/nn/pooling.cpp
  operators/nn/recurrent.cpp
  operators/nn/resize.cpp
  operators/nn/sampling.cpp
  operators/nn/sliding_window.cpp
  operators/quantised/contrib_quantised.cpp
  operators/quantised/gguf.cpp
  operators/quantised/quantisation.cpp
  operators/quantised/quantised_values.cpp
  operators/search/decoding_graphs.cpp
  operators/search/logits_rules.cpp
  operators/search/search.cpp
  operators/tensor/coded_types.cpp
  operators/tensor/contrib_tensors.cpp
  operators/tensor/creation.cpp
  operators/tensor/indexing.cpp
  operators/tensor/joining.cpp
  operators/tensor/packing.cpp
  operators/tensor/reshaping.cpp
  operators/tensor/sort_and_search.cpp
  operators/tensor/selection.cpp
  operators/tensor/slicing.cpp
  operators/tensor/unique.cpp
  operators/text/contrib_host.cpp
  operators/text/n_grams.cpp
  operators/text/text.cpp
  operators/text/text_values.cpp)
target_link_libraries(keel_onnx_operators PRIVATE keel_reference keel_re2)
target_link_libraries(keel_onnx PRIVATE keel_re2)
keel_effort(keel_onnx_operators cold)
target_sources(keel_onnx PRIVATE $<TARGET_OBJECTS:keel_onnx_operators>)
