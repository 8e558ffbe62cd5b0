"""Escaping any text for pdfLaTeX, so that it needs no package and no special font."""

import unicodedata

SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': "''",
    "`": r"\textasciigrave{}",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "°": r"$^\circ$",
    "−": "$-$",
    "⁄": "/",
}
LETTERS = {
    "ß": "ss",
    "æ": "ae",
    "Æ": "AE",
    "œ": "oe",
    "Œ": "OE",
    "ø": "o",
    "Ø": "O",
    "ł": "l",
    "Ł": "L",
}
# fmt: off
MATHS = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "ζ": "zeta",
    "η": "eta", "θ": "theta", "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu",
    "ξ": "xi", "π": "pi", "ρ": "rho", "ς": "varsigma", "σ": "sigma", "τ": "tau", "υ": "upsilon",
    "φ": "varphi", "χ": "chi", "ψ": "psi", "ω": "omega", "Γ": "Gamma", "Δ": "Delta", "Θ": "Theta",
    "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega",
    "±": "pm", "×": "times", "÷": "div", "·": "cdot", "≤": "leq", "≥": "geq", "≠": "neq",
    "≈": "approx", "∞": "infty", "→": "rightarrow", "←": "leftarrow", "↔": "leftrightarrow",
    "↑": "uparrow", "↓": "downarrow", "⊕": "oplus", "⊗": "otimes", "√": "surd", "†": "dagger",
    "‡": "ddagger", "⟨": "langle", "⟩": "rangle", "ℓ": "ell",
}
ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c",
}
# fmt: on
SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def _latex_character(character: str) -> str:
    if character in SPECIAL or character.isascii():
        return SPECIAL.get(character, character)
    if character in MATHS:
        return f"$\\{MATHS[character]}$"
    if character in LETTERS:
        return f"\\{LETTERS[character]}{{}}"
    pieces = unicodedata.normalize("NFKD", character)
    if pieces == character:  # no font that is sure to be there has it
        return f"[U+{ord(character):04X}]"
    text = ""
    for piece in pieces:
        if piece in ACCENTS:
            text = f"\\{ACCENTS[piece]}{{{text}}}"
        elif not unicodedata.combining(piece):
            text += _latex_character(piece)
    script = SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0])
    return f"\\{script}{{{text}}}" if script else text


def latex_escaped(text: str) -> str:
    """Escape text for LaTeX. Greek letters and signs become mathematics, other scripts code points."""
    return "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
