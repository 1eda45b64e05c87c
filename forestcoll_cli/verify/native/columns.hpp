// Columns that come from numpy, and tables of 32-bit integers that go back to it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <cstdlib>
#include <utility>
#ifdef __linux__
#include <sys/mman.h>
#endif

namespace forestcoll {
namespace nb = nanobind;

template <class T>
class Column {
 public:
  explicit Column(nb::handle given) : array(nb::cast<Array>(given)), data(array.data()) {}
  T operator[](std::size_t row) const { return data[row]; }
  const T* begin() const { return data; }
  int size() const { return int(array.size()); }

 private:
  using Array = nb::ndarray<const T, nb::c_contig>;
  Array array;
  const T* data;
};

// It grows by realloc, which moves pages where a vector would hold two copies.
template <class Row>
class Rows {
 public:
  Rows() { grow(); }
  Rows(const Rows&) = delete;
  ~Rows() { std::free(rows); }
  Row& operator[](int row) { return rows[row]; }
  int size() const { return int(count); }
  int add(Row row) {
    if (count == capacity) grow();
    rows[count] = row;
    return int(count++);
  }
  nb::object release() {
    Row* given = std::exchange(rows, nullptr);
    nb::capsule owner(given, [](void* memory) noexcept { std::free(memory); });
    return nb::ndarray<nb::numpy, int>(given, {count, sizeof(Row) / sizeof(int)}, owner).cast();
  }

 private:
  void grow() {
    capacity = capacity ? 2 * capacity : 64;
    void* larger = capacity <= INT32_MAX ? std::realloc(rows, capacity * sizeof(Row)) : nullptr;
    if (!larger) throw std::bad_alloc();
    rows = static_cast<Row*>(larger);
#ifdef MADV_HUGEPAGE
    // As numpy does for its own large arrays. Faults on small pages would double the time.
    std::size_t bytes = capacity * sizeof(Row), skew = std::uintptr_t(larger) % 4096;
    if (bytes >> 22) madvise(static_cast<char*>(larger) - skew, bytes + skew, MADV_HUGEPAGE);
#endif
  }
  Row* rows = nullptr;
  std::size_t count = 0, capacity = 0;
};

struct Event { int near, far, turn, chain; };

inline void stop_if_interrupted() {
  if (PyErr_CheckSignals()) throw nb::python_error();
}

}  // namespace forestcoll
