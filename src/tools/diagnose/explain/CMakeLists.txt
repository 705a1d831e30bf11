# The page's style and script are put into it, and the whole becomes one string literal.
set(page_files page/report.html page/report.css page/report.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
file(READ page/report.html page)
file(READ page/report.css REPORT_STYLE)
file(READ page/report.js REPORT_SCRIPT)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT explain_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

keel_layer(explain EFFORT client
  SOURCES
    advice.cpp
    analysis.cpp
    compare.cpp
    compare_output.cpp
    estimate.cpp
    html.cpp
    measure.cpp
    model_rules.cpp
    report.cpp
    run_rules.cpp
    runner.cpp
    step_model.cpp
    text.cpp
    trace.cpp
  USES keel_diagnose keel_nvidia keelrt)
target_include_directories(keel_explain PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
