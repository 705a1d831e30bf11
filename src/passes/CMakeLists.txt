keel_layer(passes
  SOURCES
    fix_precision.cpp
    fold_epilogues.cpp
    fuse.cpp
    integer_products.cpp
    legalise.cpp
    match.cpp
    merge_products.cpp
    precisions.cpp
    recognise.cpp
    rewrite.cpp
    sink_movement.cpp
  USES keel_reference)
