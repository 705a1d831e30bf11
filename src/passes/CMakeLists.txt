keel_layer(passes
  SOURCES
    find_integer_products.cpp
    fix_precision.cpp
    fold_epilogues.cpp
    fold_integer_epilogues.cpp
    fuse.cpp
    fuse_depthwise.cpp
    integer_products.cpp
    legalise.cpp
    match.cpp
    merge_products.cpp
    precisions.cpp
    quantised_forms.cpp
    recognise.cpp
    rewrite.cpp
    sink_movement.cpp
  USES keel_reference)
