keel_layer(frontend SOURCES call_journal.cpp declaration.cpp declared_parts.cpp strings.cpp USES keel_shape)

# Runs look up every string here, so even a debug build optimises it.
set_source_files_properties(strings.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-isystem${KEELRT_BOOST_INCLUDE}" SKIP_PRECOMPILE_HEADERS ON)
