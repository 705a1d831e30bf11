// Runs the programs of loop_cases.cpp against the interpreter.

#include "backend/harness.h"
#include "backend/loop_cases.h"
#include "backend/loop_interpreter.h"

namespace keel::test {
namespace {

void check(const Backend& backend, const LoopCases& cases) {
  std::vector<Operation> programs;
  for (const LoopCase& loop : cases) programs.emplace_back(loop.program);
  const Runner runner(backend, programs);
  for (size_t i = 0; i < cases.size(); ++i) {
    const LoopCase& loop = cases[i];
    SCOPED_TRACE(loop.name + ": " + to_string(loop.program));
    for (const Sizes& sizes : loop.all_sizes) {
      const Inputs inputs = loop.make_inputs(sizes);
      const Result wanted = interpret(loop, sizes, inputs);
      std::vector<Array> outputs;
      for (const Array& each : wanted.outputs) outputs.emplace_back(each.dtype(), each.size());
      const Result result = runner.run(sizes, inputs, outputs, i);
      for (size_t j = 0; j < outputs.size(); ++j)
        expect_no(mismatch(result.outputs[j], wanted.outputs[j], loop.tolerance), result.context);
      EXPECT_EQ(result.fault, wanted.fault) << result.context;
    }
  }
}

KEEL_BACKEND_SUITE(Loop);

TEST_P(Loop, Arithmetic) { check(backend(), arithmetic_cases()); }
TEST_P(Loop, Conversions) { check(backend(), conversion_cases()); }
TEST_P(Loop, Movements) { check(backend(), movement_cases(traits().index_type)); }
TEST_P(Loop, Indexing) { check(backend(), indexing_cases(traits().index_type)); }
TEST_P(Loop, Layouts) { check(backend(), layout_cases(traits().index_type)); }
TEST_P(Loop, Reductions) { check(backend(), reduction_cases(traits().index_type)); }
TEST_P(Loop, Siblings) { check(backend(), sibling_cases()); }

}  // namespace
}  // namespace keel::test
