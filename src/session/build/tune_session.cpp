#include "session/build/tune_session.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/notice.h"
#include "shape/shape.h"
#include "tuning/tuner.h"

namespace keel::session {
namespace {

// Tensor cores draw less power on zeros, and then run faster than they will. Integers are indices, masks or sizes, for
// all of which 0 and 1 are the safest; a few of them are more likely sizes.
template <class T>
void fill(std::span<T> elements, DType dtype) {
  constexpr size_t kPeriod = 65521;  // a prime, so that no two rows are alike
  constexpr size_t kMostSizes = 8;
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  const auto next = [&]() -> float {
    if (is_float(dtype)) return normal(random);
    if (elements.size() <= kMostSizes) return 1;
    return static_cast<float>(random() % (dtype == DType::U8 || dtype == DType::I8 ? 128 : 2));
  };
  for (T& element : elements.first(std::min(elements.size(), kPeriod))) element = static_cast<T>(next());
  for (size_t start = kPeriod; start < elements.size(); start += kPeriod)
    std::copy_n(elements.begin(), std::min(kPeriod, elements.size() - start), elements.begin() + start);
}

void run_at(Session& session, const tuning::Point& point, tuning::Tuner& tuner) {
  std::vector<Tensor> data;
  std::vector<KeelrtTensor> inputs;
  for (size_t index = 0; index < point.shapes.size(); ++index) {
    KeelrtTensor& input = inputs.emplace_back();
    input.name = session.inputs().all()[index].name;
    input.dtype = session.inputs().all()[index].dtype;
    const Tensor& tensor = data.emplace_back(dtype_of(input), point.shapes[index]);
    with_storage_type(tensor.dtype(),
                      [&]<class T>(std::type_identity<T>) { fill(tensor.elements<T>(), tensor.dtype()); });
    describe(input, tensor.dtype(), tensor.shape());
    input.data = tensor.data();
    input.bytes = tensor.bytes().size();
  }
  session.run(inputs, {}, nullptr, {.probe = &tuner});
}

std::string text_of(const tuning::Point& point) {
  std::vector<std::string> shapes;
  for (const tuning::Sizes& shape : point.shapes) shapes.push_back(shape_text(shape));
  return first_few(shapes);
}

bool is_about_inputs(ErrorCode code) {
  return code == ErrorCode::InvalidArgument || code == ErrorCode::Unsupported || code == ErrorCode::OutOfMemory ||
         code == ErrorCode::OperatorFailed;
}

}  // namespace

TuningEffort tune(Session& session, const archive::Recipe& recipe, const tuning::Records& cached,
                  const BuildRequest& request) {
  const Options& options = session.options();
  if (!session.may_have_tactics() || (recipe.level == 0 && recipe.workspace_limit == tuning::kNoLimit)) return {};
  if (!session.input_values().is_plain()) {
    options.notify(notice_text("nothing is tuned, since inputs that are not tensors of numbers cannot be made up",
                               "build at level 0, or take those inputs out of the model"));
    return {};
  }
  const Profiles profiles = complete_profiles(recipe.shapes, session.inputs());
  if (!profiles.guessed.empty()) {
    options.notify(
        notice_text(formatted("no profile gives the shape of {}, so {}", first_few(profiles.guessed),
                              profiles.all.empty() ? "nothing is tuned" : "dynamic axes are tuned at the size 1"),
                    "give the usual shapes, as with --shapes"));
  }
  const std::vector<tuning::Point> points = tuning::points_to_tune(profiles.all, recipe.level);
  size_t done = 0;
  double fraction = 0;
  std::string activity;
  const auto on_progress = [&](double share) {
    // A later segment of the same run starts from 0 again.
    fraction = std::max(fraction, (static_cast<double>(done) + share) / static_cast<double>(points.size()));
    return request.report(fraction, activity);
  };
  tuning::Tuner tuner(session.device(), *options.choices, cached, recipe.level,
                      {on_progress, [&](const std::string& message) { options.notify(message); }});
  for (; done < points.size() && !tuner.has_stopped(); ++done) {
    activity = formatted("tuning at {}", text_of(points[done]));
    tuner.begin_run();
    try {
      run_at(session, points[done], tuner);
    } catch (const Error& error) {
      if (!is_about_inputs(error.code())) throw;
      if (!points[done].was_asked) continue;
      // Before any kernel has run, the values cannot be at fault.
      const bool is_bad_shape =
          error.code() == ErrorCode::InvalidArgument && !tuner.has_visited() && session.has_general_plan();
      if (is_bad_shape && profiles.guessed.empty()) throw;
      options.notify(notice_text(formatted("{} on random inputs did not finish: {}", activity, error.what()),
                                 "check the shapes; if they are right, the rest of the model runs untuned"));
    }
  }
  if (tuner.ran_out_of_time()) {
    options.notify(notice_text(formatted("level {} has no time left for {}", recipe.level, activity),
                               "use a higher level, or build again with the same timing cache"));
  }
  if (const std::string summary = tuner.workspace_summary(); !summary.empty()) options.notify(summary);
  session.forget_bindings();
  return {tuner.sites_timed(), tuner.tactics_timed()};
}

}  // namespace keel::session
