keel_layer(runtime
  SOURCES
    arena.cpp
    binding.cpp
    binding_cache.cpp
    engine.cpp
    frame.cpp
    in_place.cpp
    launch_cache.cpp
    output_selections.cpp
    outputs.cpp
    replays.cpp
    segment_index.cpp
    step_record.cpp
    step_timer.cpp
    working_memory.cpp
  USES keel_plan)
