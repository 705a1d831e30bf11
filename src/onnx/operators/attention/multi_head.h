// The attention of com.microsoft's Attention, MultiHeadAttention and their forms for decoding, once they have their
// heads: padding, and pasts that grow, are buffers, or lie among the beams of a search.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

// What the operators take besides q, k and v. Any may be absent.
struct AttentionExtras {
  Value padding, bias;
  Values pasts;  // the keys and the values, or both along the first axis of one
  Value used;    // if the pasts are buffers of fixed length, how many of their positions are filled
  Value beams;   // see following_beams
};

// The number in `used`. The host reads it once for all the layers of a decoder.
Dim used_length(NodeContext& node, Value used);

// q, k and v are [batch, head, position, depth]. It gives the result, a present for each past, and the scores if they
// are wanted.
Values attend_with_pasts(NodeContext& node, const Values& qkv, const AttentionExtras& given, bool wants_scores = false);

// The same for one token and one buffer, in which a head's keys lie as [depth / piece, position, piece]. A piece has 16
// bytes.
Values step_with_keys_in_pieces(NodeContext& node, const Values& qkv, const AttentionExtras& given);

}  // namespace keel::onnx
