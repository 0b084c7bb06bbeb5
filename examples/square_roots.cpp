// Square roots of an array in shared memory, on all devices.
#include <gpuherd/gpuherd.hpp>
#include <iostream>
#include <numeric>

int main() try {
  gpuherd::Client client;
  const auto x = client.allocate<float>(1'000'000);
  const auto y = client.allocate<float>(x.size());
  std::iota(x.begin(), x.end(), 0.0F);
  client.submit(gpuherd::square_root(x, y)).get();
  std::cout << y[144] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
