"""For MkDocs: the changelog, and the source files that the manual links to, become pages of the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent
LINK_TO_SOURCE = re.compile(r"\]\(((?:\.\./)*)\.\./((?:examples|tests)/[\w.]+)\)")


def on_files(files, config):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    linked = {path for page in files.documentation_pages() for _, path in LINK_TO_SOURCE.findall(page.content_string)}
    files.append(File.generated(config, "CHANGELOG.md", content=changelog))
    for path in sorted(linked):
        source = (ROOT / path).read_text(encoding="utf-8")
        page = f"# {path}\n\n```{Path(path).suffix[1:]}\n{source}```\n"
        files.append(File.generated(config, f"{path}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, **_):
    return LINK_TO_SOURCE.sub(r"](\1\2.md)", markdown).replace("../CHANGELOG.md", "CHANGELOG.md")
