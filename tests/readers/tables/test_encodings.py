"""Text in any common encoding is read rightly, or refused by line, and never garbled unseen."""

import numpy as np
import pytest

import geobatch as gb
from geobatch.errors import InputError
from geobatch.readers.encoding import detect_encoding

WESTERN = [
    "München Köln Düsseldorf Gießen Straße Überlingen Höhe Größe „Fuß“",
    "Orléans Besançon Nîmes Évry Châlons Sète Haÿ Œuvre l’été Noël à où",
    "Málaga Córdoba Logroño Ávila Cádiz ¿Qué? Nº Almería São Conceição Guimarães Ação",
    "Tromsø Ålesund Bærum Ås Værøy Å Ærø ÆØÅ Malmö Västerås Äänekoski Pää",
    "Reykjavík Ísafjörður Þingvellir Alþingi Þórður Forlì Cefalù è België Korçë",
    "20°C 5€ €€€ m² µg/m³ ±2 £5 ©2020 “quoted” rock’n’roll ½ … 5°N°E",
]
OTHERS = {
    "cp1251": "Москва Новосибирск Казань Київ София",
    "cp1253": "Αθήνα Θεσσαλονίκη Πάτρα Ηράκλειο",
    "cp1255": "ירושלים חיפה אשדוד נתניה",
    "cp1256": "القاهرة الرياض بغداد دمشق",
    "cp874": "กรุงเทพ เชียงใหม่ ภูเก็ต ขอนแก่น",
    "cp932": "北の公民館、本館 南小学校の体育館 さいたま スカイツリー",
    "gbk": "北京 上海 广州 哈尔滨 乌鲁木齐",
    "big5": "臺北市 高雄市 新竹縣 花蓮縣 中華民國",
    "cp949": "서울 부산 인천 수원시 제주도",
    "cp1250": "Łódź Gdańsk Wrocław Białystok Elbląg Częstochowa Słupsk Grudziądz",
    "latin-1": "Zürich Orl\x8fans Málaga",
}


def table(names):
    return "name,lon,lat\n" + "".join(f"{name},1.25,2.5\n" for name in names)


@pytest.mark.parametrize("encoding", OTHERS)
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_common_encodings_are_told_apart(read, encoding, plain_rows):
    names = ["plain"] * plain_rows + OTHERS[encoding].split()
    assert read(table(names).encode(encoding))["name"].to_pylist() == names


def test_russian_in_capitals(read):
    names = OTHERS["cp1251"].upper().split()
    assert read(table(names).encode("cp1251"))["name"].to_pylist() == names


@pytest.mark.parametrize("words", [*WESTERN, " ".join(WESTERN)])
def test_western_text_of_any_length_stays_western(words):
    random, words = np.random.default_rng(0), words.split()
    samples = [[word] for word in words]
    samples += [random.choice(words, size) for size in (2, 3, 5, 30, 300) for _ in range(10)]
    for names in samples:
        assert detect_encoding(table(names).encode("cp1252")) == "cp1252", names


@pytest.mark.parametrize("line", [1, 2, 3, 150, 302])
def test_a_bad_byte_in_utf_8_is_refused_by_line(read, small_pieces, line):
    lines = ("A title\n" + table(["Zürich"] * 300)).encode().splitlines(keepends=True)
    lines[line - 1] = b"caf\xe9" + lines[line - 1]
    with pytest.raises(InputError, match=f"line {line}: The byte 0xe9 is not utf-8.*`encoding`"):
        read(b"".join(lines))


def test_a_replacement_character_is_no_bad_byte(read):
    assert read(table(["caf\ufffd"]))["name"].to_pylist() == ["caf\ufffd"]


def test_commands_show_what_they_detected_and_take_another_encoding(save, cli, tmp_path, caplog):
    rows = "".join(f"Gdańsk,{row % 10},{row // 10},{row}\n" for row in range(100))
    path = save(f"name,lon,lat,v\n{rows}".encode("cp1250"))
    note = "cp1252 was detected, and gives 'Gdañsk'. If that is garbled, set `encoding`."
    assert note in "".join(cli("table", path, "-e", "direct", "-o", tmp_path / "t.zarr")[1:])
    gb.GridJob(resolution=30, features="direct").run(grid := tmp_path / "g.zarr")
    for command in (("compare", path, "--target", "v", "-e", "wrap"), ("sample", grid, path)):
        caplog.clear()
        assert cli(*command)[0] == 0
        assert note in caplog.text
        caplog.clear()
        status, output, _ = cli(*command, "--encoding", "cp1250")
        assert (status, caplog.text) == (0, "")
    assert "Gdańsk" in output
    gb.encoder("radial_counts", path=path).loaded()
    assert note in caplog.text
