"""Spells blocks as XML, by hand: the runtimes' parser reads only a narrow subset of it."""

from collections.abc import Iterator, Mapping

from forestcoll_cli.targets.msccl.blocks import Block, Blocks


def xml_text(header: Mapping[str, object], blocks: Blocks) -> Iterator[bytes]:
    attributes = " ".join(f'{key}="{value}"' for key, value in header.items())
    yield f"<algo {attributes}>\n".encode()
    buffers = blocks.buffers
    for rank, own in enumerate(blocks.by_rank):
        yield (
            f'  <gpu id="{rank}" i_chunks="{buffers.input_chunks}" '
            f'o_chunks="{buffers.output_chunks}" s_chunks="{buffers.scratch_chunks[rank]}">\n'
            f"{''.join(_block_lines(own))}  </gpu>\n"
        ).encode()
    yield b"</algo>\n"


def _block_lines(blocks: list[Block]) -> Iterator[str]:
    ids = {block: number for number, block in enumerate(blocks)}
    for block, number in ids.items():
        peers = f'send="{block.send}" recv="{block.recv}"'
        yield f'    <tb id="{number}" {peers} chan="{block.channel}">\n'
        for position, (kind, source, destination, after) in enumerate(block.steps):
            depid, deps = (ids[after[0]], after[1]) if after else (-1, -1)
            yield (
                f'      <step s="{position}" type="{kind}" srcbuf="{source.buffer}" '
                f'srcoff="{source.offset}" dstbuf="{destination.buffer}" '
                f'dstoff="{destination.offset}" cnt="1" depid="{depid}" deps="{deps}" '
                f'hasdep="{position in block.awaited:d}"/>\n'
            )
        yield "    </tb>\n"
