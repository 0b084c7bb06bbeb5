#include "gpuherd/worker/output_reads.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/worker/verification.hpp"

namespace gpuherd {

OutputReadCheck::OutputReadCheck(Mover& mover, const Stage& stage, const Tile& tile, Interval rows)
    : mover_(mover), stage_(stage), tile_(tile), rows_(rows) {
  const Launch& launch = tile.order.launch;
  launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    const ArrayHome& home = tile.bindings[i].destination;
    if (!array.may_be_read || !home.is_buffer() || tile.order.closing) return;
    if (std::ranges::any_of(launch.own_bytes(array, rows),
                            [&](Interval bytes) { return !is_filled_with(home.span(bytes), {}); }))
      suspects_.push_back(i);
  });
}

void OutputReadCheck::run_from_callers_values(const std::function<void()>& launch) {
  const Launch& call = tile_.order.launch;
  for (const std::size_t i : suspects_) {
    for (const DeviceRange& range : stage_[i].ranges()) {
      mover_.send(range, [&](std::span<std::byte> piece, std::uint64_t at) {
        tile_.bindings[i].destination.read(at, piece);
      });
    }
  }
  launch();
  results_.resize(call.arguments.size());
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (is_written(array.role))
      mover_.fetch(stage_[i].ranges(call.own_bytes(array, rows_)), results_[i]);
  });
}

void OutputReadCheck::compare() {
  const Launch& call = tile_.order.launch;
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (!is_written(array.role) || is_rounded(array)) return;
    Bytes rest = bytes_of(results_[i]);
    for (const DeviceRange& range : stage_[i].ranges(call.own_bytes(array, rows_))) {
      mover_.fetch(range, [=, this](Bytes piece, std::uint64_t at) {
        compare(i, piece, rest.subspan(at - range.bytes.begin, piece.size()), at);
      });
      rest = rest.subspan(range.bytes.size());
    }
  });
  mover_.finish();
}

void OutputReadCheck::compare(std::size_t argument, Bytes piece, Bytes other,
                              std::uint64_t at) const {
  if (std::ranges::equal(piece, other)) return;
  const ArrayHome& home = tile_.bindings[argument].destination;
  const bool is_suspect = std::ranges::count(suspects_, argument) > 0;
  const std::size_t size = size_of(part_of(home.array.dtype));
  for (std::size_t k = 0; k < piece.size(); k += size) {
    const Bytes from_zeros = piece.subspan(k, size);
    const Bytes from_values = other.subspan(k, size);
    const bool is_left_out = is_suspect && is_filled_with(from_zeros, {}) &&
                             std::ranges::equal(from_values, home.span({at + k, at + k + size}));
    if (is_left_out || std::ranges::equal(from_zeros, from_values)) continue;
    std::vector<std::string> names;
    for (const std::size_t i : is_suspect ? std::vector{argument} : suspects_)
      names.push_back(argument_name(i));
    fail(
        R"(the kernel reads {}, which is "out" and so starts as zeros, but your array holds other )"
        R"(values. Make it "inout" to have them; if the kernel is to start from zeros, zero the array)",
        join(names, " or "));
  }
}

}  // namespace gpuherd
