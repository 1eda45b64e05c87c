// Draws the chosen tree over the cluster. schedules.py packs the data.
(async () => {
  const byId = (id) => document.getElementById(id);
  const [root, choice, hops] = ["root", "choice", "hops"].map(byId);
  const { spots, ranks, unit, shape, near, trees: listed, edges: deflated } = JSON.parse(byId("forest").text);
  const layer = document.querySelector(".tree");
  const marks = [...document.querySelector(".spots").children];

  const bytes = Uint8Array.from(atob(deflated), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const words = new DataView(await new Response(stream).arrayBuffer());
  const word = (place) => words.getUint16(2 * place, true);

  const treesOf = new Map();
  let start = 0;
  for (const [rank, spot, flow, share, count] of listed) {
    if (!treesOf.has(rank)) treesOf.set(rank, []);
    treesOf.get(rank).push({ spot, flow, share, count, start });
    start += 2 * count;
  }
  const chosen = () => treesOf.get(Number(root.value))[choice.selectedIndex];

  // In the direction and the order in which the data moves.
  function edgesOf(tree) {
    const children = spots.map(() => []);
    for (let place = tree.start, child = 0; place < tree.start + tree.count; place++) {
      child += word(place);
      children[(child + word(place + tree.count)) % spots.length].push(child);
    }
    const edges = [];
    const depths = new Map([[tree.spot, 0]]);
    for (const [from, depth] of depths) {
      for (const to of children[from]) {
        edges.push({ from, to, hop: depth + 1 });
        if (!depths.has(to)) depths.set(to, depth + 1);
      }
    }
    if (tree.flow === "broadcast") return edges;
    const last = edges.at(-1)?.hop;
    return edges.reverse().map(({ from, to, hop }) => ({ from: to, to: from, hop: last + 1 - hop }));
  }

  function path(d, kind) {
    const element = document.createElementNS(layer.namespaceURI, "path");
    element.setAttribute("d", d);
    element.setAttribute("class", kind);
    return element;
  }

  // An arrow bows to clear the spots in line with its ends: in a row, upwards if it leaves its box.
  function bowOf(length, isRightward, staysInBox) {
    if (shape === "grid") return 0.1;
    if (shape === "wheel") return Math.min(0.7, 45 / length);
    const side = isRightward === staysInBox ? 1 : -1;
    return side * Math.min(0.8, (staysInBox ? 70 : 170) / length + 0.15);
  }

  function arrow({ from, to }) {
    const [[x0, y0], [x1, y1, radius]] = [spots[from], spots[to]];
    const length = Math.hypot(x1 - x0, y1 - y0);
    const bow = bowOf(length, x1 > x0, spots[from][4] === spots[to][4]);
    const [cx, cy] = [(x0 + x1) / 2 - bow * (y1 - y0), (y0 + y1) / 2 + bow * (x1 - x0)];
    const angle = Math.atan2(cy - y1, cx - x1);
    const back = (distance, turn = 0) =>
      `${x1 + radius * Math.cos(angle) + distance * Math.cos(angle + turn)} ` +
      `${y1 + radius * Math.sin(angle) + distance * Math.sin(angle + turn)}`;
    const size = Math.min(3 + 0.7 * radius, 10);
    const line = path(`M${x0} ${y0}Q${cx} ${cy} ${back(size / 2)}`, "edge");
    line.classList.toggle("far", length > near + 1);
    line.setAttribute("stroke-width", size / 5);
    return [line, path(`M${back(0)}L${back(size, 0.4)}L${back(size, -0.4)}z`, "head")];
  }

  function draw() {
    const tree = chosen();
    const edges = edgesOf(tree).filter((edge) => edge.hop <= hops.valueAsNumber);
    const reached = new Set(edges.flatMap(({ from, to }) => [from, to]));
    layer.replaceChildren(...edges.flatMap(arrow));
    marks.forEach((mark, spot) => {
      mark.classList.toggle("reached", reached.has(spot));
      mark.classList.toggle("root", spot === tree.spot);
    });
    byId("edges").replaceChildren(
      ...edges.map(({ from, to, hop }) => {
        const item = document.createElement("li");
        item.textContent = `${spots[from][3]} → ${spots[to][3]} (hop ${hop})`;
        return item;
      }),
    );
    const verb = tree.flow === "broadcast" ? "spreads from" : "is summed to";
    byId("status").textContent =
      `${tree.share === "1" ? "All" : tree.share} of the buffer ${verb} ${ranks[root.value]}: ` +
      `${hops.value} of ${hops.max} ${unit}${hops.max === "1" ? "" : "s"} shown.`;
  }

  function chooseTree() {
    hops.max = edgesOf(chosen()).at(-1)?.hop ?? 0;
    hops.value = hops.max;
    draw();
  }

  function chooseRoot() {
    const trees = treesOf.get(Number(root.value));
    choice.replaceChildren(...trees.map((tree, n) => new Option(`${n + 1} of ${trees.length}: ${tree.flow}`)));
    chooseTree();
  }

  root.replaceChildren(...[...treesOf.keys()].map((rank) => new Option(`${rank}: ${ranks[rank]}`, rank)));
  root.addEventListener("change", chooseRoot);
  choice.addEventListener("change", chooseTree);
  hops.addEventListener("input", draw);
  marks.forEach((mark, spot) =>
    mark.addEventListener("click", () => {
      const tree = listed.find((each) => each[1] === spot);
      if (!tree) return;
      root.value = tree[0];
      byId("view-tree").checked = true;
      chooseRoot();
    }),
  );
  chooseRoot();
})();
