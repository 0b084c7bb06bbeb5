#pragma once

#include <unordered_map>

#include "gpuherd/common/jobs/kernel_call.hpp"

namespace gpuherd {

// Roughly where some jobs read and write their buffers. Programs submit a job right behind the one
// whose output it takes, as they would on a stream, and such a pair must not be run side by side.
class Footprint {
 public:
  // Whether one of them, up to this, may read what an earlier one writes, or write what one reads.
  bool add(const KernelCall& call) {
    for_each_use(call, [&](Hulls& hulls, Interval bytes, bool writes) {
      has_chain_ |= !bytes.within(writes ? hulls.read : hulls.written).empty();
    });
    for_each_use(call, [](Hulls& hulls, Interval bytes, bool writes) {
      Interval& hull = writes ? hulls.written : hulls.read;
      hull = hull.joined_with(bytes);
    });
    return has_chain_;
  }

  void clear() {
    ++round_;
    has_chain_ = false;
  }
  void forget(ShareId buffer) { buffers_.erase(buffer); }

 private:
  struct Hulls {
    std::uint64_t round = 0;
    Interval read;
    Interval written;
  };

  template <class Visit>
  void for_each_use(const KernelCall& call, Visit visit) {
    const auto use = [&](const BoundArray& array, bool writes) {
      Hulls& hulls = buffers_[array.share];
      if (hulls.round != round_) hulls = {round_};
      visit(hulls, {array.offset, array.offset + array.bytes()}, writes);
    };
    call.for_each_array([&](const BoundArray& array) {
      if (array.storage != BoundArray::Storage::buffer) return;
      if (is_read(array.role)) use(array, false);
      if (is_written(array.role)) use(array.as_written(), true);
    });
  }

  std::unordered_map<ShareId, Hulls> buffers_;
  std::uint64_t round_ = 0;
  bool has_chain_ = false;
};

}  // namespace gpuherd
