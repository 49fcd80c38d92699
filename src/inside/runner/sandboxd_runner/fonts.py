"""Lets matplotlib draw Chinese, Japanese and Korean, whichever fonts a style or the code asks for."""

from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# The first of these that the image has is used.
FALLBACKS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei")
# Code names these because its authors' computers have them. matplotlib would log a miss for each label.
USUAL_NAMES = (
    *FALLBACKS,
    *("SimHei", "SimSun", "Microsoft YaHei", "Microsoft JhengHei", "KaiTi", "FangSong", "Arial Unicode MS"),
    *("PingFang SC", "Heiti TC", "STHeiti", "Source Han Sans SC", "Noto Sans CJK TC", "Noto Sans CJK KR"),
    *("MS Gothic", "Meiryo", "Yu Gothic", "Hiragino Sans", "IPAexGothic", "IPAGothic"),
    *("Malgun Gothic", "AppleGothic", "NanumGothic"),
)
FIRST_CJK_CHARACTER = "\u2e80"

fallback: str | None = None


def adapt(module: "ModuleType") -> None:
    global fallback
    fonts = module.fontManager.ttflist
    present = {font.name for font in fonts}
    fallback = next((name for name in FALLBACKS if name in present), None)
    find_fonts = getattr(module.FontManager, "_find_fonts_by_props", None)  # from matplotlib 3.6
    if not (fallback and find_fonts):
        return
    replace = standard("dataclasses").replace
    faces = [font for font in fonts if font.name == fallback]
    fonts += [replace(face, name=name) for name in USUAL_NAMES if name not in present for face in faces]

    def find_with_fallback(
        manager: "Any", prop: object, fontext: str = "ttf", *rest: object, **options: object
    ) -> "Any":
        found = find_fonts(manager, prop, fontext, *rest, **options)
        if fontext != "ttf":
            return found
        wanted = module.FontProperties._from_any(prop).copy()
        wanted.set_family(fallback)
        last = manager.findfont(wanted)
        return found if last in found else [*found, last]

    module.FontManager._find_fonts_by_props = find_with_fallback


def adapt_mathtext(module: "ModuleType") -> None:
    """A label with $...$ in it is drawn from fonts of its own, even outside the dollars."""
    if not fallback:
        return
    manager, get_glyph = standard("matplotlib.font_manager"), module.UnicodeFonts._get_glyph

    def get_with_fallback(fonts: "Any", name: str, kind: str, symbol: str, *rest: object) -> object:
        is_cjk = len(symbol) == 1 and symbol >= FIRST_CJK_CHARACTER
        if is_cjk and not (name == "default" and fonts._get_font(name).get_char_index(ord(symbol))):
            font = manager.get_font(manager.findfont(manager.FontProperties(family=fallback)))
            if font.get_char_index(ord(symbol)):
                return font, ord(symbol), False
        return get_glyph(fonts, name, kind, symbol, *rest)

    module.UnicodeFonts._get_glyph = get_with_fallback
