"""A chat in the terminal, with a model in a folder of onnxruntime-genai's. It needs `pip install "keelrt[text]"`.

python examples/chat.py FOLDER
"""

import argparse
import json
import sys
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment

import keelrt

parser = argparse.ArgumentParser(description="A chat in the terminal.")
parser.add_argument("folder", type=Path, help="as onnxruntime-genai's model builder writes it")
folder = parser.parse_args().folder
settings = json.loads((folder / "tokenizer_config.json").read_bytes())
apart = folder / "chat_template.jinja"
source = apart.read_text(encoding="utf-8-sig") if apart.exists() else settings["chat_template"]
# A template is code that came with the model, so it runs in a sandbox.
template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
special = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}

generator = keelrt.Generator(folder)
messages = []
print("> ", end="", flush=True)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = template.render(messages=messages, add_generation_prompt=True, **special)
    answer = ""
    for piece in generator.generate_text(prompt, add_special_tokens=False, max_new_tokens=512):
        print(piece, end="", flush=True)
        answer += piece
    messages.append({"role": "assistant", "content": answer})
    print("\n> ", end="", flush=True)
