<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
	xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
	<modelVersion>4.0.0</modelVersion>

	<parent>
		<groupId>io.cudapool</groupId>
		<artifactId>cuda-pool-parent</artifactId>
		<version>0.1.0-SNAPSHOT</version>
	</parent>

	<artifactId>cuda-pool-starter</artifactId>
	<description>The one dependency that an application adds</description>

	<dependencies>
		<dependency>
			<groupId>io.cudapool</groupId>
			<artifactId>cuda-pool-autoconfigure</artifactId>
			<version>${project.version}</version>
		</dependency>
		<!-- The oldest Boot supported. Gradle takes the highest version named, so a newer one would upgrade the application. -->
		<dependency>
			<groupId>org.springframework.boot</groupId>
			<artifactId>spring-boot-starter-actuator</artifactId>
			<version>3.5.0</version>
		</dependency>
	</dependencies>
</project>
