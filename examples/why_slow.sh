#!/usr/bin/env bash
# Asks in turn whether the machine, the model or its precision is at fault.
#
#     examples/why_slow.sh MODEL.onnx [SHAPES]
set -euo pipefail
model=${1:?give the ONNX model} shapes=(${2:+--shapes "$2"})

# The exit code 3 of doctor and verify is a finding, which the next step may explain.
echo "== Can this machine use its GPU?"
keelrt doctor || (($? == 3))

echo "== What limits this model here?"
keelrt explain "$model" "${shapes[@]}" --seconds 0.5 --html report.html --json >here.json
keelrt explain here.json

echo "== Is it right? A GPU is checked in fp16, and a CPU in fp32."
keelrt verify "$model" "${shapes[@]}" --precision fp16 || (($? == 3))

echo "== What would other cards give?"
keelrt explain "$model" "${shapes[@]}" --precision fp16 --on t4,rtx3090
