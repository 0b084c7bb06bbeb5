// Moves bytes between an array's home and the memory that a kernel uses.
#pragma once

#include <memory>

#include "gpuherd/model/jobs/kernel_call.hpp"
#include "gpuherd/worker/shared_object.hpp"

namespace gpuherd {

// Where an array lies on the host. Positions count bytes as the kernel sees them.
struct ArrayHome {
  BoundArray array;
  std::shared_ptr<SharedObject> object;  // null for a sequence, or zeros

  [[nodiscard]] bool is_buffer() const { return array.storage == BoundArray::Storage::buffer; }
  [[nodiscard]] bool is_within_reach(HostAccess access) const {
    return is_buffer() && object->is_within_reach(access);
  }
  // Of a buffer.
  [[nodiscard]] std::span<std::byte> span(Interval bytes) const {
    return object->bytes().subspan(array.offset + bytes.begin, bytes.size());
  }
  // In the kernel's type and byte order.
  void read(std::uint64_t position, std::span<std::byte> values) const;
  void write(std::uint64_t position, Bytes values) const;
};

}  // namespace gpuherd
