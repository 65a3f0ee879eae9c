FROM rust:1.100-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --no-default-features --path . --root /out

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/trimtab /usr/local/bin/
USER 65532:65532
ENV TRIMTAB_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["trimtab"]
CMD ["serve"]
