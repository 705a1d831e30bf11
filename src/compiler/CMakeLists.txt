keel_layer(compiler
  SOURCES
    arrange_constants.cpp
    build_plan.cpp
    compile.cpp
    constant_budget.cpp
    describe.cpp
    lower_region.cpp
    program_writer.cpp
    segment_symbols.cpp
  USES keel_passes keel_plan)
