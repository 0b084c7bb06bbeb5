#include "gpuherd/model/jobs/parameter_reads.hpp"

#include <gtest/gtest.h>

namespace gpuherd {
namespace {

bool may_read_y(const std::string& body, const std::string& start = "") {
  return parameters_that_may_be_read(
      start + "\nvoid f(float a, float* y);\n__global__ void f(float a, float* y) {" + body + "}",
      "n::f<float>")[1];
}

TEST(ParameterReads, PlainAssignmentsAreNone) {
  for (const char* body :
       {"y[i] = a;", "if (a == 1) y[x[i] + threadIdx.y] = v->y;", "*y = a;", "*(y + i) = a;",
        "y[i].x = a;", "y->x = a;", "((float4*)y)[i] = v;", "reinterpret_cast<int*>(y)[i] = 1;",
        "float* row = y + w * i; row[j] = a;", "global float* p = &y[i]; *p = a;", "// y[i] += a"})
    EXPECT_FALSE(may_read_y(body + std::string("\n"))) << body;
}

TEST(ParameterReads, AllElseMayBeOne) {
  for (const char* body :
       {"y[i] += a;", "y[i] = a + y[i];", "if (y[i] == 0) z = 1;", "if (y[i]) *z = 1;", "y[i]++;",
        "z[y[i]] = 1;", "atomicAdd(y, a);", "atomicAdd(&y[i], a);", "float& r = y[i]; r = 1;",
        "float* p = y + 1; z = *p;", "float* p = y; float* q = p; ++*q;", "if (y[i] >= 1) z = 1;",
        "if (a) *z = y[0];", "z = *(y + 1);", "float *p = y, *q = y; z = *q;", "y[i] <<= 1;"})
    EXPECT_TRUE(may_read_y(body)) << body;
  EXPECT_TRUE(may_read_y("y[i] = OLD;", "#define OLD y[i]"));
  EXPECT_TRUE(parameters_that_may_be_read("KERNEL(f) { y[0] = 1; }", "f").all());
  EXPECT_TRUE(parameters_that_may_be_read("void f(BOTH, float* y) { z += 1; }", "f").all());
}

}  // namespace
}  // namespace gpuherd
