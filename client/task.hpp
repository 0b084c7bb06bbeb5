// A kernel job on shared buffers.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/client/buffer.hpp"
#include "gpuherd/common/jobs/job.hpp"
#include "gpuherd/common/jobs/launch.hpp"
#include "gpuherd/common/jobs/overview.hpp"

namespace gpuherd {

// One of the arrays of Steps.
struct NamedArray {
  std::uint32_t position = 0;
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

  template <Element T>
  Task& scalar(T value) {
    return add(Scalar::of(dtype_for<T>(), std::as_bytes(std::span(&value, 1))));
  }
  Task& local(std::uint32_t bytes) { return add(LocalMemory{bytes}); }
  template <Element T>
  Task& in(const Buffer<T>& buffer, std::size_t row_elements = 1, const ArrayUse& use = {}) {
    return add(buffer.as_argument(Role::in, row_elements, use));
  }
  template <Element T>
  Task& out(const Buffer<T>& buffer, std::size_t row_elements = 1, const ArrayUse& use = {}) {
    return add(buffer.as_argument(Role::out, row_elements, use));
  }
  // `submit` copies it, for a tile that is run again.
  template <Element T>
  Task& inout(const Buffer<T>& buffer, std::size_t row_elements = 1, const ArrayUse& use = {}) {
    return inout(buffer, buffer, row_elements, use);
  }
  // That copy is spared if `to` is another buffer.
  template <Element T>
  Task& inout(const Buffer<T>& from, const Buffer<T>& to, std::size_t row_elements = 1,
              const ArrayUse& use = {}) {
    BoundArray array = from.as_argument(Role::inout, row_elements, use);
    to.receive(array);
    inout_bytes_[request_.launch.arguments.size()] = from.bytes();
    return add(array);
  }
  template <Element T>
  Task& whole(const Buffer<T>& buffer) {
    return add(buffer.as_argument(Role::whole, 1));
  }
  template <Element T>
  Task& reduce(const Buffer<T>& buffer, Reduction op) {
    return add(buffer.as_argument(Role::reduce, 1, {.op = op}));
  }

  // The same for a step; see Steps.
  Task& in(NamedArray array, const ArrayUse& use = {}) { return add(Role::in, array, use); }
  Task& out(NamedArray array, const ArrayUse& use = {}) { return add(Role::out, array, use); }
  Task& inout(NamedArray array, const ArrayUse& use = {}) { return add(Role::inout, array, use); }
  Task& whole(NamedArray array) { return add(Role::whole, array, {}); }
  Task& reduce(NamedArray array, Reduction op) { return add(Role::reduce, array, {.op = op}); }
  // The number of the repeat.
  template <Number T>
  Task& step() {
    return add(Scalar{.dtype = dtype_for<T>(), .is_step = true});
  }

  // These mean what they do in a job file.
  Task& grid(Shape threads) { return set(request_.launch.geometry.grid, std::move(threads)); }
  Task& block(Shape threads) { return set(request_.launch.geometry.block, std::move(threads)); }
  Task& rows_per_block(std::uint64_t rows) {
    return set(request_.launch.geometry.rows_per_block, rows);
  }
  Task& shared_bytes(std::uint32_t bytes) {
    return set(request_.launch.geometry.shared_bytes, bytes);
  }
  Task& split(bool may_split) { return set(request_.launch.geometry.split, may_split); }
  Task& verify(bool compares = true) { return set(request_.launch.verify, compares); }
  Task& devices(std::vector<std::string> names) { return set(request_.devices, std::move(names)); }
  Task& backend(Api api) { return set(request_.api, api); }
  Task& priority(std::int32_t level) { return set(request_.priority, level); }
  Task& timeout(std::chrono::milliseconds limit) { return set(request_.timeout, limit); }

  // For an argument whose type is known only at run time.
  Task& add(const BoundArgument& argument) {
    request_.launch.arguments.push_back(argument);
    return *this;
  }

  Task& add(Role role, NamedArray array, const ArrayUse& use) {
    return add(BoundArray{.role = role,
                          .storage = BoundArray::Storage::named,
                          .share = {array.position},
                          .use = use});
  }

  [[nodiscard]] const RunOnBuffers& request() const { return request_; }
  Launch& launch() { return request_.launch; }

 private:
  friend class Client;
  friend class Steps;

  Task& set(auto& member, auto value) {
    member = std::move(value);
    return *this;
  }

  RunOnBuffers request_;
  std::map<std::size_t, Bytes> inout_bytes_;  // what those arguments are read from
};

template <std::floating_point T>
Task square_root(const Buffer<T>& input, const Buffer<T>& output) {
  Task task(KernelHandle{std::string(kSquareRoot)});
  task.in(input).out(output);
  return task;
}

}  // namespace gpuherd
