#include "backends/cpu/ops/pool.h"

#include "backends/cpu/ops/operations.h"

namespace keel::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const Pool& op) {
  return kernel_of([=](SymbolValues symbols) {
    const Window deep = evaluate(op.window[0], symbols);
    PoolBand form{.down = evaluate(op.window[1], symbols),
                  .across = evaluate(op.window[2], symbols),
                  .channels = op.channels.evaluate(symbols),
                  .takes_greatest = op.takes_greatest};
    const Window& down = form.down;
    const Window& across = form.across;
    const int64_t plane = down.input * across.input * form.channels;
    const int64_t lanes = machine.kernels->lanes;
    form.plane_step = deep.dilation * plane;
    form.row_floats = checked_mul(across.reach(across.output), form.channels);
    const int64_t fitting = machine.level1_bytes / 2 / int64_t{sizeof(float)} / form.row_floats;
    const int64_t rows = even_part(down.output, std::max<int64_t>(fitting, 1));
    const int64_t bands = ceil_div(down.output, rows);
    const int64_t scratch_floats = (rows * form.row_floats) + ((across.stride + 1) * lanes);
    ScratchLayout layout;
    layout.add<float>(scratch_floats);
    const Split split(machine, op.batch.evaluate(symbols) * deep.output * bands,
                      static_cast<double>(rows * (ceil_div(form.row_floats, lanes) + 2)) *
                          static_cast<double>((deep.taps * down.taps) + across.taps));
    return launch_of("pool", checked_mul(split.threads(), layout.bytes()), [=](const Call& call) {
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        PoolBand band = form;
        band.scratch = call.scratch<float>(seat * layout.bytes());
        std::fill_n(band.scratch, scratch_floats, band.identity());
        for (int64_t item = first; item < end; ++item) {
          const int64_t slice = item / bands;
          const int64_t z = slice % deep.output;
          const Interval part = part_of(band.down.output, rows, item % bands);
          const auto [tap, taps] = deep.taps_inside(z);
          const int64_t front = taps > 0 ? (z * deep.stride) - deep.pad + (tap * deep.dilation) : 0;
          band.input = call.operand<float>(0) + (((slice / deep.output * deep.input) + front) * plane);
          band.planes = taps;
          band.first_row = part.first;
          band.rows = part.count;
          band.output = call.operand<float>(op.divides ? 2 : 1) +
                        (((slice * band.down.output) + part.first) * band.across.output * band.channels);
          machine.kernels->pool(band);
          if (!op.divides) continue;
          const Rows sums{reinterpret_cast<std::byte*>(band.output)};
          const Rows divisors{reinterpret_cast<std::byte*>(
              call.operand<float>(1) + (((z * band.down.output) + part.first) * band.across.output))};
          machine.kernels->map(MapOp::Div)({1, part.count * band.across.output, MapOp::Div, sums, {sums, divisors}});
        }
      });
    });
  });
}

}  // namespace keel::cpu
