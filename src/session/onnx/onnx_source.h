// An ONNX model as the source of a session.
#pragma once

#include "onnx/format/model.h"
#include "source/source.h"

namespace keel::session {

class OnnxSource final : public Source {
 public:
  // Fails if an operator is not supported.
  explicit OnnxSource(onnx::Model model);

  [[nodiscard]] const onnx::Model& model() const { return model_; }

  [[nodiscard]] const Signature& signature() const override { return signature_; }
  [[nodiscard]] Module import(const InputSpecs& specs) const override;
  [[nodiscard]] Metadata metadata() const override;
  [[nodiscard]] std::vector<Origin> origins() const override;
  void check_unchanged() const override;
  void evict_weights() const override;
  [[nodiscard]] std::unique_ptr<Source> without_defaults(std::span<const size_t> replaced) const override;
  [[nodiscard]] std::unique_ptr<PieceRunner> piece_runner(const PieceHost& host) const override;

 private:
  onnx::Model model_;
  Signature signature_;
};

}  // namespace keel::session
