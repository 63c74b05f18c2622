# Serves an exported model, without PyTorch. It prints a token, unless TEAMDETR_TOKEN gives one.
#
#     docker build -t teamdetr .
#     docker run --rm -p 8000:8000 -v "$PWD/model.onnx:/model.onnx:ro" teamdetr

FROM python:3.11-slim
COPY LICENSE NOTICE /build/
COPY src /build/src
COPY runtime /build/runtime
RUN python -m pip install --no-cache-dir /build/runtime && rm -r /build
USER nobody
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["teamdetr", "serve", "--host", "0.0.0.0"]
CMD ["/model.onnx"]
