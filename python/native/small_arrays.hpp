#pragma once

#include <cstring>
#include <optional>

#include "gpuherd/client/task.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/python/native/binding.hpp"

namespace gpuherd::python {

// Copies of one job's NumPy arrays, side by side in shared memory. Wherever the arrays themselves
// lie, such jobs are then all of one form, and need no buffers of their own.
class SmallArrays {
  static constexpr std::size_t kAlignment = 256;

 public:
  static constexpr std::size_t kBytes = kMaxSmallJobBytes + (kMaxSmallJobArguments * kAlignment);

  SmallArrays(std::span<std::byte> memory, ShareId id) : memory_(memory), id_(id) {}

  // They are arrays and NumPy's numbers, and the last is the output. False if any will not do.
  bool add_all(Task& task, const nb::tuple& arguments) try {
    constexpr int kFlags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT;
    const std::size_t last = arguments.size() - 1;
    for (std::size_t i = 0; i < last; ++i) {
      if (!add(task, BufferView(arguments[i], kFlags), Role::in)) return false;
    }
    return add(task, output_.emplace(arguments[last], kFlags | PyBUF_WRITABLE), Role::out);
  } catch (const nb::python_error&) {
    return false;
  }

  void copy_back() const { std::memcpy((*output_)->buf, copy_.data(), copy_.size()); }

 private:
  static std::optional<Dtype> dtype_in(const BufferView& view) {
    const std::string_view format = view->format;
    if (format.size() != 1) return std::nullopt;
    for (const auto& [kind, codes] : {std::pair{'f', "efd"}, {'i', "bhilq"}, {'u', "BHILQ"}}) {
      if (std::strchr(codes, format[0]) != nullptr) return dtype_of(kind, view->itemsize);
    }
    return std::nullopt;
  }

  bool add(Task& task, const BufferView& view, Role role) {
    const std::optional<Dtype> dtype = dtype_in(view);
    const Bytes bytes = view.bytes();
    if (!dtype || bytes.empty() || used_ + bytes.size() > memory_.size()) return false;
    if (view->ndim == 0) {
      // Of the two, only an array without axes has the slot for a length.
      if (PyType_GetSlot(Py_TYPE(view->obj), Py_mp_length) != nullptr) return false;
      task.add(Scalar::of(*dtype, bytes));
      return true;
    }
    const std::uint64_t elements = bytes.size() / size_of(*dtype);
    const std::uint64_t rows = task.launch().is_built_in() ? elements : view->shape[0];
    // The worker sees whether the kernel would have used an output's values.
    const bool needs_values = role == Role::in || task.may_read_next();
    task.add(BoundArray{role, BoundArray::Storage::buffer, id_, used_, rows, elements / rows,
                        *dtype, *dtype});
    copy_ = memory_.subspan(used_, bytes.size());
    if (needs_values) {
      copy_bytes(bytes, copy_);
    } else {
      std::ranges::fill(copy_, std::byte{0});
    }
    used_ += (bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
    return true;
  }

  std::span<std::byte> memory_;
  ShareId id_;
  std::size_t used_ = 0;
  std::span<std::byte> copy_;  // the latest
  std::optional<BufferView> output_;
};

}  // namespace gpuherd::python
