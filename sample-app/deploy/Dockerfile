# After "mvn package", from the top of the repository:
#   docker build -t sample-app:0.1.0 -f sample-app/deploy/Dockerfile sample-app/target
# The image needs no CUDA toolkit: NVIDIA's container runtime mounts the host's driver. JCuda needs glibc and libstdc++.
FROM eclipse-temurin:17-jre
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver's libraries here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /app
COPY sample-app.jar .
USER 10001:10001
EXPOSE 8080 8081
ENTRYPOINT ["java", "-XX:MaxRAMPercentage=60", "-jar", "sample-app.jar"]
