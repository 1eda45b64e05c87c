// Fills templates with integers. `fill_in_python` in templates.py says what that means.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace nb = nanobind;

namespace {

using Integers = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig>;
constexpr std::size_t kLongestInteger = 11;

struct Template {
  struct Field {
    std::string_view before;
    bool is_character;
  };
  std::vector<Field> fields;
  std::string_view rest;
  std::size_t longest;

  explicit Template(std::string_view text) : rest(text), longest(text.size()) {
    for (std::size_t at; (at = rest.find('%')) != rest.npos; rest = rest.substr(at + 2)) {
      fields.push_back({rest.substr(0, at), rest.at(at + 1) == 'c'});
      longest += kLongestInteger;
    }
  }
};

nb::bytes fill(const std::vector<nb::bytes>& texts, Integers choices, Integers firsts,
               Integers values) {
  std::vector<Template> templates;
  for (const nb::bytes& text : texts) templates.emplace_back(std::string_view(text.c_str()));
  std::size_t room = 1;
  for (std::size_t piece = 0; piece < choices.size(); ++piece) {
    const Template& chosen = templates.at(choices(piece));
    if (piece >= firsts.size() || firsts(piece) < 0 ||
        firsts(piece) + chosen.fields.size() > values.size())
      throw nb::index_error("a template has too few values");
    room += chosen.longest;
  }
  std::unique_ptr<char[]> buffer(new char[room]);
  buffer[0] = 0;  // So that the first piece too has a character before it.
  char* end = buffer.get() + 1;
  auto append = [&end](std::string_view text) {
    bool skip = !text.empty() && text[0] == ',' && end[-1] == '[';
    end = std::copy(text.begin() + skip, text.end(), end);
  };
  for (std::size_t piece = 0; piece < choices.size(); ++piece) {
    const Template& chosen = templates[choices(piece)];
    const std::int32_t* value = values.data() + firsts(piece);
    for (const auto& [before, is_character] : chosen.fields) {
      append(before);
      if (is_character) *end++ = static_cast<char>(*value++);
      else end = std::to_chars(end, end + kLongestInteger, *value++).ptr;
    }
    append(chosen.rest);
  }
  return nb::bytes(buffer.get() + 1, end - buffer.get() - 1);
}

}  // namespace

void bind_templates(nb::module_& module) { module.def("fill", fill); }
