#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "scanning.hpp"

namespace nb = nanobind;
using namespace forestcoll;

using Layout = std::vector<std::vector<std::tuple<std::string, int, int, bool>>>;
using Names = std::vector<std::string>;

void bind_templates(nb::module_&);

// An array for each table, with a row for each column; or None if `read` gives up.
template <class Read>
static nb::object scan(nb::bytes text, const Layout& layout, const Names& strings, Read read) {
  std::vector<Table> tables(layout.size());
  for (std::size_t i = 0; i < layout.size(); ++i)
    for (auto& [key, type, table, required] : layout[i])
      tables[i].fields.push_back({key, type, table, required});
  Scanner scanner({text.c_str(), text.size()}, tables, strings);
  if (!read(scanner)) return nb::none();
  nb::list arrays;
  for (Table& table : tables) {
    std::size_t width = table.fields.size() + 1, rows = table.rows;
    auto* columns = new std::int64_t[width * rows];
    nb::capsule owner(columns, [](void* p) noexcept { delete[] static_cast<std::int64_t*>(p); });
    for (std::size_t row = 0; row < rows; ++row)
      for (std::size_t i = 0; i < width; ++i)
        columns[i * rows + row] = table.cells[row * width + i];
    arrays.append(nb::ndarray<nb::numpy, std::int64_t>(columns, {width, rows}, owner).cast());
  }
  return arrays;
}

NB_MODULE(_native, module) {
  module.def("scan_json", [](nb::bytes text, const Layout& layout, const Names& strings) {
    return scan(text, layout, strings, [](Scanner& scanner) { return scanner.json(); });
  });
  module.def("scan_xml", [](nb::bytes text, const Layout& layout, const Names& strings,
                            const Names& tags, std::int64_t line) {
    return scan(text, layout, strings, [&](Scanner& scanner) { return scanner.xml(tags, line); });
  });
  bind_templates(module);
}
