// Properties are checked with RapidCheck; main.cpp fixes its seed.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace gpuherd {

template <class Property>
void expect_property(Property property) {
  EXPECT_TRUE(rc::check(testing::UnitTest::GetInstance()->current_test_info()->name(), property));
}

// From `least` to `most`, at every size of test case.
template <class Number>
Number any_between(Number least, Number most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Number>(least, most + 1));
}

}  // namespace gpuherd
