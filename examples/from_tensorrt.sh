#!/usr/bin/env bash
# Takes a text encoder through the steps that trtexec, Triton and perf_analyzer would: build, serve, ask and measure.
#
#     examples/from_tensorrt.sh MODEL.onnx [PORT]
set -euo pipefail
model=${1:?give the ONNX model} port=${2:-8000}

mkdir -p models/encoder/1
keelrt trtexec --onnx="$model" --fp16 --minShapes='*:1x1' --optShapes='*:1x32' --maxShapes='*:4x32' --duration=1 \
  --saveEngine=models/encoder/1/model.plan

keelrt serve --model-repository models --http-port "$port" --allow-grpc=false --allow-metrics=false &
server=$!
trap 'kill $server && wait $server' EXIT
until curl --silent --fail "localhost:$port/v2/models/encoder/ready"; do
  kill -0 $server
  sleep 0.1
done

curl --silent --show-error --fail-with-body --output answer.json "localhost:$port/v2/models/encoder/infer" --data '{
  "inputs": [
    {"name": "input_ids", "datatype": "INT64", "shape": [1, 3], "data": [101, 7592, 102]},
    {"name": "attention_mask", "datatype": "INT64", "shape": [1, 3], "data": [1, 1, 1]},
    {"name": "token_type_ids", "datatype": "INT64", "shape": [1, 3], "data": [0, 0, 0]}
  ]}'

# The exit code 3 says that a busy machine kept the figures from settling.
keelrt perf -m encoder -u "localhost:$port" --shape input_ids:32 --shape attention_mask:32 --shape token_type_ids:32 \
  --concurrency-range 1:2 --measurement-interval 200 --max-trials 3 || (($? == 3))
