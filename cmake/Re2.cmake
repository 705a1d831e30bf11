# The target keel_re2: RE2, compiled from the source that scripts/setup/fetch-source.sh puts into the environment.

find_path(KEELRT_RE2_SOURCE re2/re2.cc PATH_SUFFIXES share/keelrt-re2 NO_CMAKE_FIND_ROOT_PATH
          DOC "RE2's source, of a version that does not need Abseil")
if(NOT KEELRT_RE2_SOURCE)
  message(FATAL_ERROR "RE2's source was not found. Run `. scripts/env.sh`, which fetches it, or set KEELRT_RE2_SOURCE.")
endif()

set(re2_files
  bitstate compile dfa nfa onepass parse perl_groups prog re2 regexp simplify stringpiece tostring unicode_casefold
  unicode_groups)
list(TRANSFORM re2_files REPLACE ".+" "${KEELRT_RE2_SOURCE}/re2/\\0.cc")
add_library(keel_re2 STATIC ${re2_files} ${KEELRT_RE2_SOURCE}/util/rune.cc ${KEELRT_RE2_SOURCE}/util/strutil.cc)
# Not as a system folder, or the headers of the newer RE2 that gRPC brings would come first.
target_include_directories(keel_re2 PUBLIC ${KEELRT_RE2_SOURCE})
target_compile_options(keel_re2 PRIVATE -w $<$<CONFIG:Release>:-Os>)
target_link_options(keel_re2 PUBLIC -pthread)
set_target_properties(keel_re2 PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# These two repeat private names of the others.
set_source_files_properties(${KEELRT_RE2_SOURCE}/re2/dfa.cc ${KEELRT_RE2_SOURCE}/re2/onepass.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
