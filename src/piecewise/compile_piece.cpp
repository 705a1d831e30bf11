#include "piecewise/compile_piece.h"

#include <algorithm>

#include "base/cancel.h"
#include "frontend/declared_parts.h"
#include "ir/copy_value.h"
#include "onnx/import/declared_items.h"
#include "onnx/import/import.h"
#include "onnx/import/packed_sequence.h"
#include "onnx/import/scope.h"
#include "piecewise/nested_nodes.h"
#include "reference/fold.h"

namespace keel::piecewise {
namespace {

bool is_about_nodes(const Error& error) {
  return error.code() == ErrorCode::InvalidModel || error.code() == ErrorCode::Unsupported;
}

class PieceCompiler {
 public:
  PieceCompiler(const Host& host, int64_t model_nodes, Workspace& workspace, const Names& names, size_t start,
                Fixing fixing, const onnx::RankGuesses* guesses)
      : host_(host),
        model_nodes_(model_nodes),
        workspace_(workspace),
        names_(names),
        body_(names.body),
        start_(start),
        end_(guesses != nullptr ? start + 1 : body_.steps()),
        fixing_(fixing),
        guesses_(guesses) {}

  std::shared_ptr<const Piece> compile() {
    while (true) {
      check_cancelled();
      try {
        return attempt();
      } catch (const DimTooLarge&) {
        // The passes do not tell which node is at fault, so the piece is halved to find it.
        reached_ = start_ + ((end_ - start_) / 2);
        if (reached_ == start_ && is_drivable()) return nullptr;
        if (!shorten() && !fix_more(Fixing::AllSizes)) throw;
      } catch (const Error& error) {
        if (!is_about_nodes(error) || reached_ == end_) throw;
        const auto* need = dynamic_cast<const NeedsInputValues*>(&error);
        if (guesses_ != nullptr && need != nullptr && fix_values(need->inputs)) continue;
        if (reached_ == start_ && is_drivable()) return nullptr;
        // An error counts only once the run has reached its node, and its message can give the real sizes.
        if (!shorten() && !(need != nullptr ? fix_for(*need) : fix_more(Fixing::AllSizes))) throw;
      }
    }
  }

  InferredOutputs infer() {
    Piece unused;
    onnx::ImportState state = start_import();
    Builder builder(reference::fold);
    onnx::Scope scope(state, builder);
    scope.set_arguments(body_.arguments());
    for (size_t step = 0; step <= body_.nodes().size(); ++step) {
      body_.for_each_name_used(step, [&](std::string_view name) { take_input(scope, name, unused); });
      try {
        if (step < body_.nodes().size()) scope.lower_node(body_.nodes()[step]);
      } catch (const Error& error) {
        // What does not depend on this node can still be known.
        if (!is_about_nodes(error)) throw;
      }
    }
    InferredOutputs outputs;
    for (const Declaration& output : body_.graph().outputs) {
      if (!scope.defines(output.name)) continue;
      const onnx::Item& item = scope.find(output.name);
      if (item.is(Container::Tensor)) outputs[output.name] = {item.parts[0].type(), item.form.is_text};
    }
    return outputs;
  }

 private:
  // An input of the plan.
  struct Argument {
    PartPattern* pattern = nullptr;
    const Array* array = nullptr;
    Shape shape;
  };

  [[nodiscard]] bool is_drivable() const { return can_be_driven(host_.model, body_, start_); }

  // Ends the piece before the node that failed. If that is the first, it leaves that one, and returns false.
  bool shorten() {
    end_ = std::max(reached_, start_ + 1);
    return reached_ > start_;
  }

  bool fix_more(Fixing most) {
    if (fixing_ >= most) return false;
    fixing_ = static_cast<Fixing>(static_cast<int>(fixing_) + 1);
    return true;
  }

  void fix_value(PartPattern& pattern, const Array& array) const {
    if (pattern.constant || pattern.value || array.bytes() > kMostFixedBytes) return;
    pattern.sizes = array.shape;
    pattern.value = workspace_.read(array);
  }

  // Returns whether it has fixed any.
  bool fix_values(const std::vector<int>& inputs) {
    bool has_fixed = false;
    for (int index = 0; index < std::ssize(arguments_); ++index) {
      const Argument& argument = arguments_[index];
      if (std::ranges::count(inputs, index) != 0) fix_value(*argument.pattern, *argument.array);
      has_fixed = has_fixed || argument.pattern->value;
    }
    return has_fixed;
  }

  bool fix_for(const NeedsInputValues& need) {
    bool has_fixed = fix_values(need.inputs);
    for (auto& [pattern, array, shape] : arguments_) {
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].is_constant() || !need.sizes.contains(shape[axis].symbol()->id)) continue;
        pattern->sizes[axis] = array->shape[axis];
        has_fixed = true;
      }
    }
    return has_fixed || fix_more(Fixing::SmallIntegers);
  }

  void apply_fixing(PartPattern& pattern, const Array& array) const {
    for (size_t axis = 0; axis < array.shape.size() && fixing_ != Fixing::Nothing; ++axis) {
      if (pattern.sizes[axis] >= 0) continue;
      pattern.sizes[axis] = fixing_ >= Fixing::AllSizes || array.shape[axis] < 2 ? array.shape[axis] : kAtLeastTwo;
    }
    if (fixing_ == Fixing::SmallIntegers && !is_float(array.dtype)) fix_value(pattern, array);
  }

  Value part_for(onnx::Scope& scope, PartPattern& pattern, const Array& array) {
    apply_fixing(pattern, array);
    if (pattern.constant) return copied_into(scope.builder(), {*pattern.constant, pattern.constant->outputs[0]});
    if (pattern.value) return scope.builder().constant(*pattern.value);
    Shape shape;
    for (const int64_t size : pattern.sizes)
      shape.push_back(size >= 0 ? size : scope.new_symbol({size == kAtLeastTwo ? 2 : 0, kDimLimit}, true));
    arguments_.push_back({&pattern, &array, shape});
    return scope.builder().input({array.dtype, std::move(shape)});
  }

  void take_input(onnx::Scope& scope, std::string_view name, Piece& piece) {
    const Datum* datum = name.empty() || scope.defines(name) ? nullptr : names_.find(name);
    if (datum == nullptr) return;
    std::vector<PartPattern>& patterns = patterns_[name];
    for (size_t part = patterns.size(); part < datum->parts.size(); ++part)
      patterns.push_back(body_.site(start_).generalised(name, part, datum->parts[part]));
    Values parts;
    for (size_t part = 0; part < patterns.size(); ++part)
      parts.push_back(part_for(scope, patterns[part], datum->parts[part]));
    scope.define(name, {datum->form, std::move(parts)});
    piece.inputs.push_back({name, datum->form, patterns});
  }

  Values model_outputs(onnx::Scope& scope, Piece& piece) const {
    for (const Declaration& part : body_.graph().outputs) piece.output_names.emplace_back(part.name);
    return onnx::output_parts(scope.builder(), body_.graph(), scope.outputs_of(body_.graph()));
  }

  Values values_used_later(onnx::Scope& scope, Piece& piece) const {
    Values results;
    for (const onnx::NodeProto& node : std::span(body_.nodes()).subspan(start_, end_ - start_)) {
      for (const std::string_view name : node.outputs) {
        if (!body_.is_used_from(end_, name)) continue;
        const onnx::Item& whole = scope.find(name);
        onnx::Item item = whole.is(Container::Tuple) && !whole.parts.empty() ? onnx::packed(whole) : whole;
        if (whole.presence) item.parts.push_back(whole.presence);
        PieceOutput& output = piece.outputs.emplace_back(name, item.form, static_cast<bool>(whole.presence));
        for (const Value& part : item.parts) {
          output.parts.push_back(part.is_constant() ? std::optional(constant_array(part)) : std::nullopt);
          if (part.is_constant()) continue;
          results.push_back(part);
          piece.output_names.emplace_back(name);
        }
      }
    }
    return results;
  }

  [[nodiscard]] onnx::ImportState start_import() const {
    onnx::ImportState state = onnx::start_import(host_.model, model_nodes_);
    state.opset = body_.opset();
    state.leaves_callbacks_out = true;
    return state;
  }

  std::shared_ptr<const Piece> attempt() {
    auto piece = std::make_shared<Piece>(Piece{.end = end_});
    onnx::ImportState state = start_import();
    std::optional<onnx::RankGuesser> guesser;
    if (guesses_ != nullptr) state.guesser = &guesser.emplace(*guesses_);
    Builder builder(reference::fold);
    onnx::Scope scope(state, builder);
    scope.set_arguments(body_.arguments());
    arguments_.clear();
    Values results;
    for (reached_ = start_; reached_ < end_; ++reached_) {
      body_.for_each_name_used(reached_, [&](std::string_view name) { take_input(scope, name, *piece); });
      if (reached_ < body_.nodes().size()) {
        scope.lower_node(body_.nodes()[reached_]);
      } else {
        results = model_outputs(scope, *piece);
      }
    }
    if (end_ <= body_.nodes().size()) results = values_used_later(scope, *piece);
    const std::vector<ValueId>& inputs = builder.graph().inputs;
    if (state.run_number) piece->run_number = std::ranges::find(inputs, state.run_number.id()) - inputs.begin();
    piece->module = {builder.finish(results), std::move(state.origins), state.symbol_count};
    piece->engine = host_.compile(piece->module);
    return piece;
  }

  const Host& host_;
  int64_t model_nodes_;
  Workspace& workspace_;
  const Names& names_;
  Body& body_;
  size_t start_;
  size_t end_;
  size_t reached_ = 0;  // the step that is being lowered, or end_ after the last
  Fixing fixing_;
  const onnx::RankGuesses* guesses_;
  std::unordered_map<std::string_view, std::vector<PartPattern>> patterns_;
  std::vector<Argument> arguments_;  // of the latest attempt
};

}  // namespace

std::shared_ptr<const Piece> compile_piece(const Host& host, int64_t model_nodes, Workspace& workspace,
                                           const Names& names, size_t start, Fixing fixing,
                                           const onnx::RankGuesses* guesses) {
  return PieceCompiler(host, model_nodes, workspace, names, start, fixing, guesses).compile();
}

InferredOutputs infer_outputs(const Host& host, int64_t model_nodes, Workspace& workspace, const Names& names) {
  return PieceCompiler(host, model_nodes, workspace, names, 0, Fixing::Nothing, nullptr).infer();
}

}  // namespace keel::piecewise
