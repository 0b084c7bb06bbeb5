// Memory that a program shares with the workers.
#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <type_traits>

#include "gpuherd/common/error.hpp"
#include "gpuherd/model/jobs/argument.hpp"

namespace gpuherd {

// The bits of the types that C++20 lacks.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8;

// A struct of your own is a record, whose bytes reach the kernel as they are.
template <class T>
concept Element =
    Number<T> || std::is_same_v<T, bool> || (std::is_class_v<T> && std::is_trivially_copyable_v<T>);

template <Element T>
Dtype dtype_for() {
  if (std::is_same_v<T, bool>) return Dtype::boolean;
  if (std::is_same_v<T, Float16>) return Dtype::float16;
  if (std::is_same_v<T, BFloat16>) return Dtype::bfloat16;
  if (std::is_same_v<T, std::complex<float>>) return Dtype::complex64;
  if (std::is_same_v<T, std::complex<double>>) return Dtype::complex128;
  if (!Number<T>) return Dtype::record;
  const char integer_kind = std::is_signed_v<T> ? 'i' : 'u';
  return dtype_of(std::is_floating_point_v<T> ? 'f' : integer_kind, sizeof(T)).value_or(Dtype{});
}

// Without a place.
template <Element T>
BoundArray array_of(Role role, std::size_t rows, std::size_t row_elements) {
  const Dtype dtype = dtype_for<T>();
  return {role,  BoundArray::Storage::zeros,
          {},    0,
          rows,  row_elements * (sizeof(T) / size_of(dtype)),
          dtype, dtype};
}

template <Element T>
BoundArray array_of(Role role, const Shape& shape) {
  if (shape.empty()) throw Error("a shape needs at least one length");
  BoundArray array =
      array_of<T>(role, shape[0],
                  std::reduce(shape.begin() + 1, shape.end(), std::uint64_t{1}, std::multiplies()));
  array.shape = shape;
  return array;
}

// How a buffer is viewed: as rows of so many elements, or in a shape such as {19, z, y, x}.
struct BufferShape {
  // NOLINTBEGIN(google-explicit-constructor): they stand for the plain number or list
  BufferShape(std::size_t elements) : row_elements(elements) {}
  BufferShape(Shape lengths) : shape(std::move(lengths)) {}
  // NOLINTEND(google-explicit-constructor)
  template <std::integral... Lengths>
    requires(sizeof...(Lengths) > 1)
  BufferShape(Lengths... lengths) : shape{static_cast<std::uint64_t>(lengths)...} {}

  std::size_t row_elements = 1;
  Shape shape;
};

// Memory that this process and the workers both see. It is released with its last Buffer.
struct SharedMemory {
  ShareId id;
  std::span<std::byte> bytes;
};

// Elements in shared memory; copies and slices refer to the same ones.
template <Element T>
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
  [[nodiscard]] Bytes bytes() const { return std::as_bytes(values_); }

  [[nodiscard]] Buffer slice(std::size_t first, std::size_t count) const {
    if (first > size() || count > size() - first) throw Error("the slice lies outside its buffer");
    Buffer part = *this;
    part.values_ = values_.subspan(first, count);
    return part;
  }

  [[nodiscard]] BoundArray as_argument(Role role, const BufferShape& rows,
                                       const ArrayUse& use = {}) const {
    if (!memory_) throw Error("the buffer has not been allocated");
    if (rows.row_elements == 0 || size() % rows.row_elements != 0)
      throw Error("the buffer is not a whole number of rows");
    BoundArray array = rows.shape.empty()
                           ? array_of<T>(role, size() / rows.row_elements, rows.row_elements)
                           : array_of<T>(role, rows.shape);
    if (array.bytes() != bytes().size()) throw Error("the buffer does not have that shape");
    array.storage = BoundArray::Storage::buffer;
    array.share = array.to_share = memory_->id;
    array.offset = array.to_offset =
        static_cast<std::uint64_t>(bytes().data() - memory_->bytes.data());
    array.use = use;
    return array;
  }

  // Has an `inout` array of the same size and type written here.
  void receive(BoundArray& array) const {
    const BoundArray own = as_argument(Role::out, 1);
    if (own.dtype != array.dtype || own.bytes() != array.bytes())
      throw Error("a result needs a buffer of its own size and type");
    array.to_share = own.share;
    array.to_offset = own.offset;
  }

 private:
  std::shared_ptr<const SharedMemory> memory_;
  std::span<T> values_;
};

}  // namespace gpuherd
