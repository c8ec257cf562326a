"""The C encoders on an ATmega328P, with its 2 KB of RAM and 16-bit ints, by avr-gcc and simavr."""

import re
import subprocess

import numpy as np
import pytest

from benchmarks.cortex_m import WARNINGS
from dropneck_training import train
from dropneck_training.export.c import export_c
from tests.integer import STREAMS, awkward_rows, random_encoder, stream_encoder, windows_of

FIRMWARE = """
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>

#include "encoder.h"

static const uint32_t rows[][ENCODER_READINGS] PROGMEM = { %s };

static void put(char letter)
{
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = letter;
}

int main(void)
{
    static encoder_reading readings[ENCODER_READINGS];
    uint8_t code[ENCODER_CODE_BYTES];
#ifdef ENCODER_WINDOW
    static encoder_state state;
    const bool works = encoder_self_test(&state);
#define ENCODE encoder_push(&state, readings, code)
#else
    const bool works = encoder_self_test();
#define ENCODE encoder_encode(readings, code)
#endif

    UCSR0B = 1 << TXEN0;
    for (size_t row = 0; works && row < sizeof rows / sizeof rows[0]; row++) {
        memcpy_P(readings, rows[row], sizeof readings);
        if (ENCODE) {
            put('<');
            for (int i = 0; i < 2 * ENCODER_CODE_BYTES; i++) {
                put("0123456789abcdef"[code[i / 2] >> (i & 1 ? 0 : 4) & 15]);
            }
            put('\\n');
        }
    }
    cli();
    sleep_mode(); /* which ends the simulation */
}
"""


def codes_on_avr(model, rows, folder):
    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    export_c(model, folder)
    cells = ("{" + ", ".join(map(hex, row)) + "}" for row in rows.view(np.uint32).tolist())
    (folder / "main.c").write_text(FIRMWARE % ",\n".join(cells))
    gcc = ["avr-gcc", "-mmcu=atmega328p", "-Os", "-std=c99"]
    run(*gcc, "-pedantic", *WARNINGS, "-c", "encoder.c")
    assert not re.search(r"^\.(ro)?data\S* +[1-9]", run("avr-size", "-A", "encoder.o"), re.M)
    run(*gcc, "main.c", "encoder.o", "-o", "firmware.elf")
    printed = run("simavr", "--mcu", "atmega328p", "--freq", "16000000", "firmware.elf")
    return [list(bytes.fromhex(each)) for each in re.findall("<([0-9a-f]+)", printed)]


def test_an_encoder_larger_than_the_ram_links_and_runs(demos, tmp_path):
    path = demos.parent / "training/examples/digits.npz"
    model = train(path, target="y", bytes=4, encoder_kb=4)
    rows = model.inputs.read(np.load(path)["X"][:30])
    assert model.manifest.encoder.integer.bytes > 2048
    assert codes_on_avr(model, rows, tmp_path) == model.run(model.plan("packed"), rows)[0].tolist()


@pytest.mark.parametrize("kind", ["dark pixels", "uneven array", "table"])
def test_every_kind_of_reading_gives_onnxruntimes_bytes(kind, tmp_path):
    model, _, rows = random_encoder(kind, bits=6)
    rows = awkward_rows(model, rows, 40)
    assert codes_on_avr(model, rows, tmp_path) == model.run(model.plan("packed"), rows)[0].tolist()


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_gives_onnxruntimes_bytes(kind, tmp_path):
    model, _, stream = stream_encoder(kind)
    stream = np.vstack([stream[:150], awkward_rows(model, stream, 100)])
    expected = model.run(model.plan("packed"), model.inputs.read(windows_of(model, stream)))[0]
    assert codes_on_avr(model, stream, tmp_path) == expected.tolist()
