// From nodes to the operations that back ends run, and what those cost.
#pragma once

#include <span>

#include "ir/graph.h"
#include "plan/operations.h"

namespace keel::compiler {

using Operands = std::span<const operation::Operand>;

// For a legalised node that has a kernel of its own.
Operation describe(const Op& op, Operands operands, Operands results);

// For the kinds of composite that hold a product. The operands are in the order of operation::ProductOperand.
operation::Epilogue describe(const op::Epilogue& epilogue);
operation::Conv describe(const op::Conv& conv, Operands operands, const operation::Operand& y);

// Floating-point operations; a multiply-add is two, and any function is one.
Dim count_flops(const Operation& operation);

}  // namespace keel::compiler
