keel_layer(compiler
  SOURCES
    compile.cpp
    planning/arrange_constants.cpp
    planning/banded_constant.cpp
    planning/build_plan.cpp
    planning/constant_budget.cpp
    planning/constant_uploader.cpp
    planning/describe.cpp
    planning/host_constants.cpp
    planning/segment_symbols.cpp
    planning/step_identity.cpp
    planning/uploaded_weights.cpp
    regions/group_regions.cpp
    regions/lower_region.cpp
    regions/program_writer.cpp
  USES keel_passes keel_plan)
