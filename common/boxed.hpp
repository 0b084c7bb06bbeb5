#pragma once

#include <memory>
#include <optional>

namespace gpuherd {

// An optional value that takes only a pointer's room while it is absent. It is for the large and
// rare members of a job, of which a sweep may have a million.
template <class T>
class Boxed {
 public:
  Boxed() = default;
  // NOLINTBEGIN(google-explicit-constructor,hicpp-explicit-conversions): it stands for an optional
  Boxed(T value) : held_(std::make_unique<T>(std::move(value))) {}
  Boxed(const std::optional<T>& value) : held_(value ? std::make_unique<T>(*value) : nullptr) {}
  operator std::optional<T>() const { return held_ ? std::optional(*held_) : std::nullopt; }
  // NOLINTEND(google-explicit-constructor,hicpp-explicit-conversions)
  Boxed(const Boxed& other) : held_(other ? std::make_unique<T>(*other) : nullptr) {}
  Boxed(Boxed&&) noexcept = default;
  Boxed& operator=(const Boxed& other) {
    if (this != &other) *this = Boxed(other);
    return *this;
  }
  Boxed& operator=(Boxed&&) noexcept = default;
  ~Boxed() = default;

  explicit operator bool() const { return held_ != nullptr; }
  T& operator*() { return *held_; }
  const T& operator*() const { return *held_; }
  T* operator->() { return held_.get(); }
  const T* operator->() const { return held_.get(); }
  T& emplace() { return *(held_ = std::make_unique<T>()); }
  void reset() { held_.reset(); }

  bool operator==(const Boxed& other) const {
    return held_ && other.held_ ? *held_ == *other.held_ : held_ == other.held_;
  }

 private:
  std::unique_ptr<T> held_;
};

}  // namespace gpuherd
