// The reference evaluator, on graphs small enough to work out by hand. Nothing is folded while they are built.

#include <gtest/gtest.h>

#include <cmath>

#include "ir/build.h"
#include "reference/evaluate.h"

namespace keel::test {
namespace {

using Numbers = std::vector<double>;

class Reference : public testing::Test {
 protected:
  Value input(const std::vector<int64_t>& sizes, const Numbers& values, DType dtype = DType::F32,
              const Shape& shape = {}) {
    inputs_.push_back(Tensor::of(DType::F64, sizes, values).cast(dtype));
    return builder_.input({dtype, shape.empty() ? Shape(sizes.begin(), sizes.end()) : shape});
  }

  // 1 2 3
  // 4 5 6, with a symbolic number of columns.
  Value matrix() { return input({2, 3}, {1, 2, 3, 4, 5, 6}, DType::F32, {2, columns_}); }

  Numbers run(Value result) {
    Graph graph = builder_.graph();
    graph.outputs = {result.id()};
    std::vector<int64_t> symbols = {3, 0, 0, 0};
    return reference::evaluate(graph, inputs_, symbols)[0].reals();
  }

  void expect_near(Value result, const Numbers& wanted) {
    const Numbers got = run(result);
    ASSERT_EQ(got.size(), wanted.size());
    for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], wanted[i], 1e-6) << i;
  }

  Builder builder_;
  const Dim columns_{Symbol{0, "n", {0, 100}, true}};
  const Dim found_{Symbol{1, "found", {0, 100}, false}};
  reference::Tensors inputs_;
};

TEST_F(Reference, Movements) {
  const Value x = matrix();
  EXPECT_EQ(run(transpose(x, {1, 0})), (Numbers{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(run(slice(x, 1, columns_ - 1, 2, -2)), (Numbers{3, 1, 6, 4}));
  EXPECT_EQ(run(pad(x, 1, 2, columns_ + 1, builder_.scalar(DType::F32, 9))), (Numbers{9, 9, 1, 2, 9, 9, 4, 5}));
  EXPECT_EQ(run(window(x, 1, columns_ - 1, 2, 1, 1)), (Numbers{1, 2, 2, 3, 4, 5, 5, 6}));
  EXPECT_EQ(run(concat({slice(x, 1, 1, 1), x}, 1)), (Numbers{2, 1, 2, 3, 5, 4, 5, 6}));
  EXPECT_EQ(run(broadcast(builder_.iota(columns_), {2, columns_})), (Numbers{0, 1, 2, 0, 1, 2}));
}

TEST_F(Reference, IndicesAreChecked) {
  const Value x = matrix();
  EXPECT_EQ(run(gather(x, 1, checked_positions(input({2}, {-1, 0}, DType::I32), columns_))), (Numbers{3, 1, 6, 4}));
  EXPECT_THROW(run(gather(x, 1, checked_positions(input({1}, {3}, DType::I64), columns_))), Error);
}

TEST_F(Reference, MapsBroadcastAndWrap) {
  EXPECT_EQ(run(matrix() - input({2, 1}, {1, 10})), (Numbers{0, 1, 2, -6, -5, -4}));
  EXPECT_EQ(run((input({2}, {100, -7}, DType::I8) + 100.0) / 2.0), (Numbers{-28, 46}));
  EXPECT_EQ(run(cast(input({2}, {2049, 2051}), DType::F16)), (Numbers{2048, 2052}));
}

TEST_F(Reference, Reductions) {
  const Value x = matrix();
  EXPECT_EQ(run(reduce(ReduceOp::Sum, x, {0})), (Numbers{5, 7, 9}));
  EXPECT_EQ(run(reduce(ReduceOp::Product, x, {0, 1})), (Numbers{720}));
  EXPECT_EQ(run(mean(x, {1})), (Numbers{2, 5}));
  EXPECT_EQ(run(reduce(ReduceOp::Max, input({0, 1}, {}), {0})), (Numbers{-INFINITY}));
}

TEST_F(Reference, ProductsWithAndWithoutAnEpilogue) {
  const Value x = matrix();
  EXPECT_EQ(run(dot(x, x)), (Numbers{14, 32, 32, 77}));
  using namespace op::step;
  const Activation clip{ActivationKind::Clip, 0, 40};
  const Values operands = {x, x, input({2}, {-10, 1}), input({2, 2}, {1, 2, 3, 4})};
  const auto with = [&](std::vector<op::Epilogue::Step> steps) {
    return builder_.add(op::MatMul{{std::move(steps)}}, operands, {DType::F32, {2, 2}});
  };
  EXPECT_EQ(run(with({Scale{0.5F}, Bias{}, Residual{}, clip})), (Numbers{0, 19, 9, 40}));
  EXPECT_EQ(run(with({Scale{0.5F}, Bias{}, clip, Residual{}})), (Numbers{1, 19, 9, 43.5}));
  EXPECT_EQ(run(with({Bias{}, clip, Gate{}, Scale{2}})), (Numbers{8, 132, 132, 320}));

  const op::Conv conv{.groups = 1, .axes = {{.pad = 1, .stride = 2}}};
  const Values signal = {reshape(x, {2, columns_, 1}), input({1, 2, 1}, {10, 1}), {}, {}};
  EXPECT_EQ(run(builder_.add(conv, signal, {DType::F32, {2, 2, 1}})), (Numbers{1, 23, 4, 56}));
}

TEST_F(Reference, Composites) {
  expect_near(softmax(input({2}, {0, std::log(3)})), {0.25, 0.75});
  expect_near(normalise(input({2}, {40000, 40006}), 16, true), {-0.6, 0.6});
  const Values heads = {
      input({1, 1, 1, 1}, {2}), input({1, 2, 1, 1}, {0, std::log(3)}), input({1, 2, 1, 1}, {4, 0}), {}, {}, {}};
  expect_near(builder_.add(op::Attention{.scale = 0.5F}, heads, heads[0].type()), {1});
}

TEST_F(Reference, Selections) {
  const Value keys = input({1, 4}, {2, NAN, 2, 5});
  EXPECT_EQ(run(builder_.add(op::Sort{.descending = true}, {keys}, {DType::I64, {1, 4}})), (Numbers{1, 3, 0, 2}));
  const Value x = reshape(matrix(), {1, 2, columns_});
  EXPECT_EQ(run(builder_.add(op::CumSum{}, {x}, x.type())), (Numbers{1, 2, 3, 5, 7, 9}));
  const Values scatter = {input({2, 1}, {1, 2}), input({3}, {1, 7, 1}, DType::I64), input({3, 1}, {10, 20, 30})};
  EXPECT_EQ(run(builder_.add(op::Scatter{ReduceOp::Sum}, scatter, scatter[0].type())), (Numbers{1, 42}));
  const Values boxes = {input({1, 3, 4}, {0, 0, 2, 2, 0, 0, 2, 3, 0, 1, 2, 4}), input({1, 3}, {1, 1, 1}, DType::Bool),
                        input({1}, {0.4})};
  EXPECT_EQ(run(builder_.add(op::NonMaxSuppression{3}, boxes, boxes[1].type())), (Numbers{1, 0, 1}));
}

TEST_F(Reference, SizesThatComeFromData) {
  const Values set =
      builder_.append(op::NonZero{}, {input({4}, {0, 1, 0, 1}, DType::Bool)}, {{DType::I64, {4}}, {DType::I64, {1}}});
  builder_.append(op::Read{{1}}, {set[1]}, {});
  EXPECT_EQ(run(slice(set[0], 0, 0, found_)), (Numbers{1, 3}));
  builder_.require(is_equal(found_, columns_), "too few");
  EXPECT_THROW(run(set[1]), Error);
}

TEST_F(Reference, ControlFlow) {
  const Type type{DType::F32, {2}};
  const auto scaling = [&](double factor) {
    Builder branch;
    return std::make_shared<const Graph>(branch.finish({branch.input(type) * factor}));
  };
  const Value x =
      builder_.append(op::If{is_less(columns_, 3), scaling(2), scaling(-1)}, {input({2}, {1, 2})}, {type})[0];
  EXPECT_EQ(run(x), (Numbers{-1, -2}));

  Builder body;
  const Value iteration = body.input({DType::I64, {}});
  const Value carried = body.input(type);
  const op::Loop loop{{.most_trips = columns_, .enters = 1, .continues = 1, .trips = 1, .carried = 1},
                      std::make_shared<const Graph>(body.finish({carried + cast(iteration, DType::F32), carried}))};
  const Values results = builder_.append(loop, {x}, {type, {DType::F32, {found_, 2}}});
  EXPECT_EQ(run(results[0]), (Numbers{2, 1}));
  EXPECT_EQ(run(results[1]), (Numbers{-1, -2, -1, -2, 0, -1}));
}

}  // namespace
}  // namespace keel::test
