// A kernel job on shared buffers, and the pieces that it is put together from.
#pragma once

#include <chrono>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/jobs/job.hpp"
#include "gpuherd/common/jobs/launch.hpp"
#include "gpuherd/common/jobs/overview.hpp"

namespace gpuherd {

template <class T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8;

template <Number T>
Dtype dtype_for() {
  const char integer_kind = std::is_signed_v<T> ? 'i' : 'u';
  return dtype_of(std::is_floating_point_v<T> ? 'f' : integer_kind, sizeof(T)).value_or(Dtype{});
}

// Memory that this process and the workers both see. It is released with its last Buffer.
struct SharedMemory {
  ShareId id;
  std::span<std::byte> bytes;
};

// Elements in shared memory; copies and slices refer to the same ones.
template <Number T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::shared_ptr<const SharedMemory> memory)
      : memory_(std::move(memory)),
        values_(reinterpret_cast<T*>(memory_->bytes.data()), memory_->bytes.size() / sizeof(T)) {}

  [[nodiscard]] T* data() const { return values_.data(); }
  [[nodiscard]] std::size_t size() const { return values_.size(); }
  [[nodiscard]] auto begin() const { return values_.begin(); }
  [[nodiscard]] auto end() const { return values_.end(); }
  T& operator[](std::size_t index) const { return values_[index]; }

  [[nodiscard]] Buffer slice(std::size_t first, std::size_t count) const {
    if (first > size() || count > size() - first) throw Error("the slice lies outside its buffer");
    Buffer part = *this;
    part.values_ = values_.subspan(first, count);
    return part;
  }

  // As rows of `row_elements` each.
  [[nodiscard]] BoundArray as_argument(Role role, std::size_t row_elements) const {
    if (!memory_) throw Error("the buffer has not been allocated");
    if (row_elements == 0 || size() % row_elements != 0)
      throw Error("the buffer is not a whole number of rows");
    const auto offset =
        static_cast<std::uint64_t>(std::as_bytes(values_).data() - memory_->bytes.data());
    return {role,
            BoundArray::Storage::buffer,
            memory_->id,
            offset,
            size() / row_elements,
            row_elements,
            dtype_for<T>(),
            dtype_for<T>()};
  }

 private:
  std::shared_ptr<const SharedMemory> memory_;
  std::span<T> values_;
};

// A kernel that a Client has loaded.
struct KernelHandle {
  std::string id;
};

// The arguments are added in the order of the kernel's parameters:
//   Task(axpy).scalar(2.5F).in(x).in(y).out(z)
// An output may not overlap any other argument.
class Task {
 public:
  explicit Task(const KernelHandle& kernel) { request_.launch.kernel = kernel.id; }

  template <Number T>
  Task& scalar(T value) {
    Scalar argument{dtype_for<T>()};
    std::memcpy(&argument.bits, &value, sizeof value);
    return add(argument);
  }
  template <Number T>
  Task& in(const Buffer<T>& buffer, std::size_t row_elements = 1) {
    return add(buffer.as_argument(Role::in, row_elements));
  }
  template <Number T>
  Task& out(const Buffer<T>& buffer, std::size_t row_elements = 1) {
    return add(buffer.as_argument(Role::out, row_elements));
  }
  template <Number T>
  Task& whole(const Buffer<T>& buffer) {
    return add(buffer.as_argument(Role::whole, 1));
  }

  // These mean what they do in a job file.
  Task& devices(std::vector<std::string> names) {
    request_.devices = std::move(names);
    return *this;
  }
  Task& backend(Api api) {
    request_.api = api;
    return *this;
  }
  Task& priority(std::int32_t level) {
    request_.priority = level;
    return *this;
  }
  Task& timeout(std::chrono::milliseconds limit) {
    request_.timeout = limit;
    return *this;
  }

  // For an argument whose type is known only at run time.
  Task& add(const BoundArgument& argument) {
    request_.launch.arguments.push_back(argument);
    return *this;
  }

  [[nodiscard]] const RunOnBuffers& request() const { return request_; }

 private:
  RunOnBuffers request_;
};

template <std::floating_point T>
Task square_root(const Buffer<T>& input, const Buffer<T>& output) {
  Task task(KernelHandle{std::string(kSquareRoot)});
  task.in(input).out(output);
  return task;
}

}  // namespace gpuherd
