// The tuner's decisions, on a device whose times are made up.
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <optional>

#include "plan/composite.h"
#include "tuning/profiles.h"
#include "unit/fake_tactics.h"

namespace keel::test {
namespace {

using Names = std::vector<std::string>;
using Fault = FakeTactic::Fault;

FakeStep step(int kind, const std::vector<FakeTactic>& tactics) {
  return {kind, [tactics](int64_t /*size*/) { return tactics; }};
}

class Chain final : runtime::Request {
 public:
  explicit Chain(const std::vector<FakeStep>& steps, int64_t workspace_limit = tuning::kNoLimit,
                 const FakeTactics& body_of_last = {})
      : steps_(steps.size()) {
    choices->workspace_limit = workspace_limit;
    ModelPlan model = fake_chain(*device, steps);
    if (body_of_last) add_fake_body(model, *device, body_of_last);
    tuning::follow(model.plan, choices);
    engine_.emplace(std::move(model), device);
  }

  tuning::Tuner& tune(const std::vector<int64_t>& sizes = {8}, int level = 3, const tuning::Records& cached = {}) {
    cached_ = cached;
    tuner_.emplace(*device, *choices, cached_, level,
                   tuning::Listener{[this](double /*share*/) { return patience-- > 0; },
                                    [this](const std::string& message) { notices.push_back(message); }});
    is_tuning_ = true;
    for (const int64_t size : sizes) {
      tuner_->begin_run();
      run(size);
    }
    is_tuning_ = false;
    engine_->forget_bindings();
    return *tuner_;
  }

  // The tactics that it used. The results are checked.
  Names run(int64_t size = 8) {
    shape_ = {size};
    x_.resize(size);
    std::iota(x_.begin(), x_.end(), 0);
    y_.assign(size, 0);
    device->world.ran.clear();
    EXPECT_TRUE(engine_->run(*this));
    for (int64_t i = 0; i < size; ++i) EXPECT_EQ(y_[i], x_[i] + steps_);
    return device->world.ran;
  }

  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
  std::shared_ptr<tuning::Choices> choices = std::make_shared<tuning::Choices>();
  Names notices;
  int patience = 1'000'000;

 private:
  [[nodiscard]] std::span<const int64_t> input_shape(size_t /*index*/) const override { return shape_; }
  [[nodiscard]] runtime::Memory input(size_t /*index*/) const override { return {const_cast<float*>(x_.data())}; }
  [[nodiscard]] bool wants_output(size_t /*index*/) const override { return true; }
  runtime::Memory output(size_t /*index*/, DType /*dtype*/, std::span<const int64_t> /*shape*/) override {
    return {y_.data()};
  }
  runtime::SegmentProbe* probe() override { return is_tuning_ ? &*tuner_ : nullptr; }

  size_t steps_;
  std::optional<runtime::Engine> engine_;
  tuning::Records cached_;
  std::optional<tuning::Tuner> tuner_;
  bool is_tuning_ = false;
  std::vector<int64_t> shape_;
  std::vector<float> x_, y_;
};

const FakeStep kImprovable = step(1, {{"default", 10}, {"slow", 12}, {"quick", 7}, {"fair", 9}});
const FakeStep kPlain = step(2, {{"only", 10}});

TEST(Tuner, FindsTheQuickestAndTimesEqualStepsOnce) {
  Chain chain({kImprovable, kPlain, step(3, {{"best", 5}, {"worse", 6}}), kImprovable});
  EXPECT_EQ(chain.run(), (Names{"default", "only", "best", "default"}));
  const tuning::Tuner& tuner = chain.tune();
  EXPECT_EQ(chain.run(), (Names{"quick", "only", "best", "quick"}));
  EXPECT_EQ(tuner.sites_timed(), 2);
  EXPECT_EQ(tuner.tactics_timed(), 6);
  EXPECT_EQ(chain.notices, Names{});
}

// The body is quicker than the kernel only at its best tactic, and only from a size of 16 on.
std::vector<FakeTactic> body_tactics(int64_t size) { return {{"body", 11}, {"best body", size >= 16 ? 5.0 : 8.0, 64}}; }

TEST(Tuner, ACompositeCompetesWithItsBodyAtEachSize) {
  Chain chain({kPlain, kImprovable}, tuning::kNoLimit, body_tactics);
  EXPECT_EQ(chain.run(64), (Names{"only", "default"}));
  chain.tune({8, 64});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(chain.run(8), (Names{"only", "quick"}));
    EXPECT_EQ(chain.run(64), (Names{"only", "best body"}));
    EXPECT_EQ(chain.run(1000), (Names{"only", "default"}));
  }
}

TEST(Tuner, TheChoiceOfABodyComesFromACacheWithItsTactics) {
  Chain first({kPlain, kImprovable}, tuning::kNoLimit, body_tactics);
  first.tune({64});
  Chain second({kPlain, kImprovable}, tuning::kNoLimit, body_tactics);
  EXPECT_EQ(second.tune({64}, 3, first.choices->records).sites_timed(), 0);
  EXPECT_EQ(second.run(64), (Names{"only", "best body"}));
}

TEST(Tuner, ABodyKeepsToTheWorkspaceLimit) {
  Chain chain({kPlain, kImprovable}, 32, body_tactics);
  chain.tune({64});
  EXPECT_EQ(chain.run(64), (Names{"only", "quick"}));
}

TEST(Tuner, LevelsSetHowManyTacticsAreTimed) {
  std::vector<FakeTactic> many;
  for (int rank = 0; rank < 80; ++rank) many.push_back({std::to_string(rank), 100.0 - rank});
  const Names winners{"0", "4", "11", "27", "63", "79"};
  for (int level = 0; level <= tuning::kHighestLevel; ++level) {
    Chain chain({step(1, many)});
    EXPECT_EQ(chain.tune({8}, level).tactics_timed() == 0, level == 0);
    EXPECT_EQ(chain.run(), Names{winners[level]});
  }
}

TEST(Tuner, NoiseNeverDisplacesABetterDefault) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::vector<FakeTactic> tactics{{"default", 10}};
    for (int rank = 1; rank < 20; ++rank) tactics.push_back({std::to_string(rank), 10.3});
    Chain chain({step(1, tactics), step(2, tactics)});
    chain.device->world.noise = 0.1;
    chain.device->world.random.seed(seed);
    chain.tune();
    EXPECT_EQ(chain.run(), (Names{"default", "default"})) << "seed " << seed;
  }
}

TEST(Tuner, RefusesAWinnerWithOtherResults) {
  for (const Fault fault : {Fault::WrongValue, Fault::LastUnwritten}) {
    Chain chain({kImprovable, step(3, {{"right", 10}, {.name = "wrong", .microseconds = 1, .fault = fault}})});
    chain.tune();
    EXPECT_EQ(chain.run(), (Names{"quick", "right"}));
    EXPECT_EQ(chain.notices, Names{"node \"step 1\" (Add): the tactic wrong is not used, since its results differ from "
                                   "those of right; report this as a bug"});
  }
}

// In float16 the poison is a NaN, and those are not compared.
TEST(Tuner, RefusesAWinnerThatWritesBesideItsPart) {
  FakeStep part = step(3, {{.name = "right", .fault = Fault::LastUnwritten}, {"spills", 1}});
  part.dtype = DType::F16;
  Chain chain({part});
  chain.tune();
  EXPECT_EQ(chain.notices, Names{"node \"step 0\" (Add): the tactic spills is not used, since its results differ from "
                                 "those of right; report this as a bug"});
}

TEST(Tuner, ChecksTheEndOfALargeOutput) {
  Chain chain({step(3, {{"right", 1000}, {.name = "wrong", .microseconds = 500, .fault = Fault::LastUnwritten}})});
  chain.tune({300'001}, 1);
  EXPECT_EQ(chain.notices.size(), 1);
}

TEST(Tuner, DropsAWinnerThatSlowsTheRestOfTheModel) {
  for (const int level : {1, 3}) {
    Chain chain(
        {step(1, {{"default", 10}, {.name = "selfish", .microseconds = 9.8, .later = 5}}), kPlain, kPlain, kPlain});
    chain.tune({8}, level);
    EXPECT_EQ(chain.run().front(), "default");
  }
}

TEST(Tuner, TimesWithColdWeightsOnlyWhenTheModelExceedsTheCache) {
  for (const auto& [cache_bytes, winner] : {std::pair{64, "prefetching"}, std::pair{1 << 20, "lean"}}) {
    const FakeStep layer =
        step(1, {{"default", 12}, {.name = "lean", .microseconds = 5, .when_cold = 5}, {"prefetching", 7}});
    Chain chain({layer, kPlain});
    chain.device->about.cache_bytes = cache_bytes;
    chain.tune({8}, 2);
    EXPECT_EQ(chain.run().front(), winner);
  }
}

TEST(Tuner, SaysWhatTheWorkspaceLimitCost) {
  const auto summary = [](const std::vector<FakeTactic>& tactics, int level, const std::string& used) {
    Chain chain({step(1, tactics), step(1, tactics)}, 1024);
    std::string line = chain.tune({8}, level).workspace_summary();
    EXPECT_EQ(chain.run(), (Names{used, used}));
    return line;
  };
  EXPECT_EQ(summary({{"a", 10}, {"b", 8, 1024}}, 3, "b"), "");
  EXPECT_EQ(summary({{"a", 10}, {"b", 11, 2048}, {"c", 12, 4096}}, 3, "a"),
            "the workspace limit of 1 KiB skipped 2 tactics; keep it, since none would have been faster");
  EXPECT_EQ(
      summary({{"a", 10}, {"b", 11, 4096}, {"c", 7, 2048}}, 3, "a"),
      "the workspace limit of 1 KiB skipped 2 tactics; 1 would have won, saving up to 6.0 us a run; raise it to 2 "
      "KiB to lose nothing");
  EXPECT_EQ(
      summary({{"a", 5, 4096}, {"b", 11}}, 0, "b"),
      "the workspace limit of 1 KiB skipped 1 tactic; 1 would have been chosen by the estimate; raise it to 4 KiB "
      "to lose nothing");
  EXPECT_NE(summary({{"a", 5, 4096}, {"b", 11, 2048}}, 0, "b").find("cannot keep to it"), std::string::npos);
}

TEST(Tuner, TakesCachedRecordsOfAtLeastItsLevel) {
  Chain first({kImprovable});
  first.tune({8}, 3);
  for (const int level : {0, 3, 4}) {
    Chain second({kImprovable});
    EXPECT_EQ(second.tune({8}, level, first.choices->records).sites_timed(), level == 4 ? 1 : 0);
    EXPECT_EQ(second.run(), Names{"quick"});
  }
}

TEST(Tuner, PassesOverARecordOfATacticThatIsGone) {
  Chain old({kImprovable});
  old.tune();
  Chain renamed({step(1, {{"default", 10}, {"new", 1}})});
  renamed.choices->records = old.choices->records;
  EXPECT_EQ(renamed.run(), Names{"default"});
  Chain reordered({step(1, {{"default", 10}, {"a", 1}, {"b", 1}, {"c", 1}, {"quick", 1}})});
  reordered.choices->records = old.choices->records;
  EXPECT_EQ(reordered.run(), Names{"quick"});
}

// Steps of one symbolic size, and the tactics that they bind.
class Relatives : public testing::Test {
 protected:
  struct Work {
    int64_t results = 2;     // for each row
    int64_t more_bytes = 0;  // likewise
  };

  tuning::RecordedKernel kernel_of(Operation operation, Work work) {
    Step made{.operation = std::move(operation),
              .kernel = std::make_unique<FakeKernel>(world_, many_tactics),
              .results = rows * work.results,
              .flops = rows * 16,
              .bytes = rows * (24 + work.more_bytes) + 32};
    return {made, choices_};
  }
  void record(const tuning::Site& site, const std::string& tactic) {
    choices_->records[site] = {.tactic = tactic, .improves = true};
  }
  void record(Operation operation, int64_t size, const std::string& tactic) {
    record(kernel_of(std::move(operation), {}).site(std::vector{size}), tactic);
  }
  std::string bound(Operation operation, int64_t size, Work work) {
    return kernel_of(std::move(operation), work).bind(std::vector{size})->name();
  }
  [[nodiscard]] operation::MatMul matmul(const operation::Epilogue& epilogue, int64_t k = 4) const {
    return {.batch = 1, .m = rows, .n = 2, .k = k, .epilogue = epilogue};
  }

  const Dim rows{Symbol{0, "batch", {0, kDimLimit}, true}};

 private:
  // The estimate ranks "far" too low for a record of another size to choose it.
  static std::vector<FakeTactic> many_tactics(int64_t /*size*/) {
    return {{"default"}, {"quick"}, {"fair"}, {"d"}, {"e"}, {"f"}, {"far"}};
  }

  World world_;
  std::shared_ptr<tuning::Choices> choices_ = std::make_shared<tuning::Choices>();
};

TEST_F(Relatives, AStepGoesByTheMostAlikeUntilItHasItsOwnRecord) {
  const operation::MatMul gated = matmul({.has_bias = true, .has_residual = true, .role = ResidualRole::LateFactor});
  record(matmul({}, 8), 64, "d");
  EXPECT_EQ(bound(gated, 64, {.more_bytes = 8}), "default");
  record(matmul({.activation = {ActivationKind::Gelu}}), 64, "far");
  EXPECT_EQ(bound(gated, 64, {.more_bytes = 8}), "far");
  record(matmul({.has_bias = true}), 64, "quick");
  EXPECT_EQ(bound(gated, 64, {.more_bytes = 8}), "quick");
  record(gated, 64, "fair");
  EXPECT_EQ(bound(gated, 64, {}), "fair");
}

TEST_F(Relatives, ARecordOfAnotherSizeNeedsTheEstimatesConsent) {
  const operation::MatMul biased = matmul({.has_bias = true});
  record(matmul({}), 64, "far");
  record(matmul({}), 1000, "quick");
  EXPECT_EQ(bound(biased, 65, {}), "default");
  EXPECT_EQ(bound(biased, 1001, {}), "quick");
  EXPECT_EQ(bound(biased, 300, {}), "default");
}

TEST_F(Relatives, StridedResultsAndAttentionFlagsAreOptions) {
  operation::IntegerProduct conv{.conv = {.batch = rows + 1, .in_channels = 4, .out_channels = 2}};
  record(conv, 8, "far");
  record(conv.conv, 8, "fair");
  conv.conv.epilogue.has_bias = true;
  conv.conv.joined_channels = 64;
  EXPECT_EQ(bound(conv, 8, {}), "far");
  EXPECT_EQ(bound(conv.conv, 8, {}), "fair");

  operation::Attention attention{
      .batch = 1, .heads = 8, .queries = rows, .keys = rows, .bias = operation::HeadStrides{}};
  record(attention, 8, "far");
  attention.bias.reset();
  attention.group = 4;
  attention.window.ahead = 0;
  EXPECT_EQ(bound(attention, 8, {.more_bytes = -4}), "far");
}

TEST_F(Relatives, ACompositesFurtherResultsDoNotHideItsSize) {
  struct WithRowSums final : KernelKind {
    [[nodiscard]] std::string name() const override { return "with_row_sums"; }
    [[nodiscard]] std::string text(const operation::Composite& /*op*/) const override {
      return "matmul float32 batch=1 m=batch n=2 k=4 +bias +row_sums";
    }
  };
  record(matmul({.has_bias = true}), 8, "far");
  const operation::Composite summing{.kind = std::make_shared<WithRowSums>(),
                                     .results = {{.shape = {rows, 2}}, {.shape = {rows, 1}}}};
  EXPECT_EQ(bound(summing, 8, {.results = 3, .more_bytes = 4}), "far");
}

TEST_F(Relatives, ASiteOfTheFirstFormatServesItsStepAndItsRelatives) {
  // As tests/cli/fixtures/format1.plan holds it.
  record(tuning::Site{0x58650e9425308a89U, 352, 16}, "far");
  EXPECT_EQ(bound(matmul({}), 8, {}), "far");
  EXPECT_EQ(bound(matmul({.has_residual = true, .role = ResidualRole::LateAddend}), 8, {.more_bytes = 8}), "far");
}

TEST(Tuner, ARecordServesNearbySizesOnly) {
  const auto tactics = [](int64_t size) -> std::vector<FakeTactic> {
    return {{"default", 10}, {"small", size < 20 ? 5.0 : 20.0}, {"large", size < 20 ? 20.0 : 5.0}};
  };
  Chain chain({{1, tactics}});
  chain.tune({8, 64});
  for (const auto& [size, used] : std::map<int64_t, std::string>{{1, "default"},
                                                                 {7, "small"},
                                                                 {8, "small"},
                                                                 {11, "small"},
                                                                 {24, "default"},
                                                                 {50, "large"},
                                                                 {80, "large"},
                                                                 {999, "default"}})
    EXPECT_EQ(chain.run(size), Names{used}) << "size " << size;
}

TEST(Tuner, KeepsWhatItHasWhenItIsStopped) {
  Chain chain({kImprovable, step(3, {{"default", 10}, {"quick", 5}})});
  chain.patience = 2;
  EXPECT_TRUE(chain.tune().has_stopped());
  EXPECT_EQ(chain.run(), (Names{"quick", "default"}));
}

std::vector<tuning::Sizes> sizes_tuned(const std::vector<std::vector<tuning::ShapeRange>>& profiles, int level) {
  std::vector<tuning::Sizes> sizes;
  for (const tuning::Point& point : tuning::points_to_tune(profiles, level)) sizes.push_back(point.shapes.at(0));
  return sizes;
}

TEST(Profiles, AreTunedAtTheirCornersAndAtPowersOfTwoBetween) {
  using List = std::vector<tuning::Sizes>;
  const tuning::ShapeRange batch{"x", 0, {1, 3}, {12, 3}, {32, 3}};
  EXPECT_EQ(sizes_tuned({{batch}}, 1), (List{{12, 3}}));
  EXPECT_EQ(sizes_tuned({{batch}}, 2), (List{{12, 3}, {1, 3}, {32, 3}}));
  EXPECT_EQ(sizes_tuned({{batch}}, 3), (List{{12, 3}, {1, 3}, {32, 3}, {2, 3}, {4, 3}, {8, 3}, {16, 3}}));
  EXPECT_EQ(sizes_tuned({{{"x", 0, {4}, {4}, {4}}}, {{"x", 1, {0}, {4}, {8}}}}, 3), (List{{4}, {0}, {8}, {2}}));
  // A model that halves its input five times still can.
  EXPECT_EQ(sizes_tuned({{{"x", 0, {544, 544}, {544, 544}, {992, 992}}}}, 3),
            (List{{544, 544}, {992, 992}, {736, 736}}));
}

}  // namespace
}  // namespace keel::test
