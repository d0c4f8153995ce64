FROM python:3.11.13-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src
COPY constraints.txt ./
# The CPU build, which is gigabytes smaller than the default one.
RUN pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
COPY pyproject.toml README.md LICENSE ./
COPY gridbench gridbench
RUN pip install --constraint constraints.txt . \
 && useradd --uid 10001 --create-home --home-dir /var/lib/gridbench gridbench

USER gridbench
WORKDIR /var/lib/gridbench
ENTRYPOINT ["gridbench"]
CMD ["--help"]
